import shutil

import pytest

from tests.packaging.installs import VERSIONS, Account


@pytest.fixture(scope="session")
def account():
    account = Account()
    yield account
    shutil.rmtree(account.home)


@pytest.fixture
def bare(account):
    """The programs of an install with no extras."""
    return account.install(VERSIONS[-1], "wheel")
