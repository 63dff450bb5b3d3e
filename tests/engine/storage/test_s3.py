import pytest
from support import s3
from support.files import cli

import dungeon_batch as db


@pytest.fixture(scope="module")
def options():
    with s3.moto_server() as reaching:
        yield reaching


@pytest.mark.slow
def test_input_and_output_in_an_object_store(options, client, tmp_path, monkeypatch):
    s3.exercise(options, client)
    for name, value in {
        "ACCESS_KEY_ID": s3.KEY,
        "SECRET_ACCESS_KEY": s3.SECRET,
        "ENDPOINT_URL": options["endpoint_url"],
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert "Solved 25" in cli("solve", "s3://bucket/in", "--output", tmp_path / "out").stdout


@pytest.mark.slow
def test_credentials_never_reach_a_message(options):
    for url, more, message in [
        (f"s3://{s3.KEY}:{s3.SECRET}@bucket/x", {}, "must not hold credentials"),
        ("s3://no-bucket/x", {}, "Cannot .* s3://no-bucket/x"),
        (
            "s3://bucket/x",
            {"config_kwargs": {"retries": {"mode": s3.SECRET}}},
            r"Cannot .* s3://bucket/x.*\*\*\*",
        ),
    ]:
        with pytest.raises(db.DungeonBatchError, match=message) as error:
            db.generate(url, 1, storage_options=options | more)
        assert s3.SECRET not in str(error.value)
