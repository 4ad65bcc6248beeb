from django.db import migrations, models

from brokerd_client import outbox_sql


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Order",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False)),
                ("total", models.DecimalField(max_digits=10, decimal_places=2)),
                ("is_paid", models.BooleanField(default=False)),
            ],
        ),
        migrations.RunSQL(
            outbox_sql("postgresql"), "DROP TABLE brokerd_outbox, brokerd_outbox_state"
        ),
    )
