import warnings

import pandas as pd
import pytest

import latentdyn as ld
from latentdyn.io import reading


@pytest.fixture
def saved(tmp_path):
    """Save text, bytes or a DataFrame, and give the path."""

    def saved(content, name="data.txt"):
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved


@pytest.fixture
def opened(saved):
    """Read such content with its notes. It must give no warning but the one that it `warns` of, and balance exactly."""

    def opened(content, name="data.txt", warns=None, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ld.LatentdynWarning)
            tidy = reading.tidy(saved(content, name), options, {})
        said = [str(warning.message) for warning in caught]
        assert [text for text in said if warns is None or warns not in text] == []
        assert bool(said) == bool(warns)
        assert tidy.account.unplaced == 0
        return tidy

    return opened


@pytest.fixture
def read(saved):
    """Read such content as a user would."""
    return lambda content, **options: ld.read(saved(content), **options)
