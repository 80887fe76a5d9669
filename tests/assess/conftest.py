import pytest


@pytest.fixture(autouse=True)
def in_own_folder(own_folder):
    """Each test here is a user in a folder of their own."""
