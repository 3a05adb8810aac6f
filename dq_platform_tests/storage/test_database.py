import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dq_platform.model.errors import DqError
from dq_platform.storage import tables
from dq_platform_tests.support import HEADER, rows


def test_the_migrations_make_the_tables_that_the_code_uses(lab):
    lab.payments()
    with lab.context().database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


@pytest.mark.parametrize(
    "change", [tables.verdicts.update().values(outcome="pass"), tables.verdicts.delete()], ids=["update", "delete"]
)
def test_the_database_itself_refuses_to_change_a_verdict(lab, change):
    lab.payments()
    lab.ingest(HEADER + rows([1], currency="XQZ"))
    with (
        pytest.raises(sa.exc.DBAPIError, match="verdicts is append-only"),
        lab.context().database.engine.begin() as connection,
    ):
        connection.execute(change)


def test_a_database_from_a_newer_release_is_refused(lab):
    lab.payments()
    with lab.context().database.engine.begin() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(DqError, match="Upgrade dq-platform"):
        lab.context()
