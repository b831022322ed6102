import pytest

from simtake.render import NoGraphicsError
from simtake.render.contexts import open_context

from support import need


@pytest.fixture(scope="session")
def opengl():
    try:
        open_context()[0].close()
    except NoGraphicsError as error:
        need(False, str(error))
