"""SQLAlchemy's ORM and reflection, over each of its dialects."""

from datetime import datetime
from decimal import Decimal

import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from support import drivers


class Base(orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customer"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(sa.Unicode(40), unique=True)
    is_new: orm.Mapped[bool] = orm.mapped_column(server_default=sa.true())
    orders: orm.Mapped[list["Order"]] = orm.relationship(cascade="all, delete-orphan")


class Order(Base):
    __tablename__ = "order"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    customer: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("customer.id"), index=True)
    total: orm.Mapped[Decimal] = orm.mapped_column(sa.Numeric(9, 2))
    placed: orm.Mapped[datetime | None]
    scan: orm.Mapped[bytes | None]


@pytest.fixture(params=["pyodbc", "pymssql", "mssqlpython"])
def engine(request, daemon):
    name = request.param.replace("mssqlpython", "mssql_python")
    login = daemon.settings.tds.port, "admin", drivers.secret_of(daemon)
    made = sa.create_engine(
        f"mssql+{request.param}://",
        creator=lambda: drivers.connect(name, *login, autocommit=False),
        pool_pre_ping=True,
    )
    Base.metadata.create_all(made)
    yield made
    Base.metadata.drop_all(made)
    made.dispose()


def test_objects_are_saved_and_found(engine):
    at = datetime(2031, 3, 4, 5, 6, 7)
    with orm.Session(engine) as session:
        orders = [Order(total=Decimal(n) / 4, placed=at if n else None) for n in range(5)]
        session.add_all([Customer(name="Zoë", orders=orders), Customer(name="語")])
        session.commit()
        with pytest.raises(sa.exc.IntegrityError), session.begin_nested():
            session.add(Customer(name="ZOË"))
        page = sa.select(Order).order_by(Order.total.desc()).offset(1).limit(2)
        assert [(o.total, o.placed) for o in session.scalars(page)] == [(0.75, at), (0.5, at)]
        totals = (
            sa.select(Customer.name, sa.func.sum(Order.total)).join(Order).group_by(Customer.name)
        )
        assert session.execute(totals.where(Customer.is_new)).all() == [("Zoë", 2.5)]
        session.delete(session.scalars(sa.select(Customer).filter_by(name="zoë")).one())
        session.commit()
        assert session.scalar(sa.select(sa.func.count(Order.id))) == 0


def test_tables_are_reflected(engine):
    with engine.connect() as connection:
        assert connection.get_isolation_level() == "READ COMMITTED"
    found = sa.MetaData()
    found.reflect(engine)
    order = found.tables["order"]
    columns = [(c.name, str(c.type), c.nullable) for c in order.columns]
    assert columns[2:4] == [("total", "DECIMAL(9, 2)", False), ("placed", "DATETIME", True)]
    assert order.c.id.primary_key and order.c.id.identity.start == 1
    assert [key.target_fullname for key in order.foreign_keys] == ["customer.id"]
    assert [index.name for index in order.indexes] == ["ix_order_customer"]
    assert sa.inspect(engine).get_columns("customer")[2]["default"] == "(1)"
