"""Only `updates` assigns to a conversation, a tenant or a lease."""

import ast
import itertools
from pathlib import Path

import proxy
from proxy.planning.state import Conversation, Lease, Tenant

STATE = {"conversation": Conversation, "tenant": Tenant, "lease": Lease}
SOURCE = Path(proxy.__file__).parent


def writes_in(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            names = ast.unparse(node).partition("[")[0].split(".")
            for owner, field in itertools.pairwise(names):
                if owner in STATE and field in STATE[owner].__struct_fields__:
                    yield ast.unparse(node)


def test_state_is_assigned_in_one_module():
    writers = {str(p.relative_to(SOURCE)) for p in SOURCE.rglob("*.py") if any(writes_in(p))}
    assert writers == {"planning/updates.py"}
