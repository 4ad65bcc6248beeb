"""The operations of a request, as typed values. A class's name in snake case is its wire name.

In `Create...` and `Alter...` a field that is None was not passed.
"""

# The order is that of READERS, and so of the specification's table.
# ruff: noqa: F403, I001
from brokerd_protocol.operations.dialogs import *
from brokerd_protocol.operations.transactions import *
from brokerd_protocol.operations.looking import *
from brokerd_protocol.operations.definitions import *
from brokerd_protocol.operations.outboxes import *
from brokerd_protocol.operations.links import *
from brokerd_protocol.operations.users import *
from brokerd_protocol.operations.repairs import *
from brokerd_protocol.declaring import READERS as READERS
from brokerd_protocol.declaring import Definition as Definition
from brokerd_protocol.declaring import Operation as Operation
from brokerd_protocol.declaring import Query as Query
from brokerd_protocol.declaring import Unreadable as Unreadable
from brokerd_protocol.reading import read_operations as read_operations
