from tests.support.postgres import database_url, postgres  # noqa: F401
from tests.support.team import database, start_team  # noqa: F401
