from urllib.parse import unquote, urlsplit

import pytest

from ebbtide.errors import PolicyError
from ebbtide.policy.mysql import mysql_settings
from ebbtide.policy.servers import split_server_url


@pytest.mark.parametrize(
    ("url", "identity"),
    [
        ("postgres://me:pw@DB/app?sslmode=require&password=pw", "postgresql://db:5432/app"),
        ("postgresql+psycopg://db:5432/app", "postgresql://db:5432/app"),
        ("postgresql://me@db", "postgresql://db:5432/me"),
        ("postgresql://a:1,[::1]/app", "postgresql://a:1,[::1]:5432/app"),
        ("postgresql:///app?host=/run/pg&port=5433", "postgresql://%2Frun%2Fpg:5433/app"),
        ("postgresql://db/app?options=-csearch_path%3Dt1%20-cjit%3Doff", "postgresql://db:5432/app?search_path=t1"),
        ("mariadb+pymysql://me:pw@db/app", "mysql://db:3306/app"),
        ("mysql://me@/app?unix_socket=/run/my.sock", "mysql://localhost:3306/app?unix_socket=/run/my.sock"),
    ],
)
def test_an_identity_says_where_a_url_points_and_no_more(load, url, identity):
    address = load(url=url).source_address("app")
    assert address.identity == identity
    assert address.url.startswith(f"{address.kind}://")


def test_libpq_variables_fill_in_only_what_the_url_leaves_out(load, monkeypatch):
    for name, value in {"PGHOST": "db", "PGPORT": "6432", "PGDATABASE": "other"}.items():
        monkeypatch.setenv(name, value)
    assert load(url="postgresql:///app").source_address("app").identity == "postgresql://db:6432/app"


def test_relative_paths_start_at_the_policy(load, tmp_path):
    policy = load()
    assert policy.source_address("app").path == tmp_path / "app.db"
    assert policy.store_address("cold").path == tmp_path / "archive"
    assert policy.state_dir == tmp_path / ".ebbtide"
    assert load(url=f"sqlite:///{tmp_path}/x/a.db").source_address("app").path == tmp_path / "x/a.db"


def test_an_s3_identity_includes_the_endpoint(load, monkeypatch):
    monkeypatch.setenv("S3", "https://S3.test/")
    address = load(store="url: 's3://b/p/', endpoint: '${S3}', region: eu").store_address("cold")
    assert (address.identity, address.endpoint) == ("s3://b/p?endpoint=s3.test:443", "https://S3.test/")


def test_a_variable_is_needed_only_when_it_is_used(load):
    policy = load(url="${EBBTIDE_APP}")
    with pytest.raises(PolicyError, match=r"line 2: .*EBBTIDE_APP is not set"):
        policy.source_address("app")


@pytest.mark.parametrize("password", ["zq@ter", "zq/ter", "12/zqter", "zq?ter=", "zq#ter", "zq%ter", "[zq:ter"])
def test_an_unescaped_password_never_shows(load, password):
    try:
        policy = load(url=f"postgresql://me:{password}@db/app")
    except PolicyError as error:
        assert "zq" not in str(error) and "percent-encode" in str(error)
    else:
        address = policy.source_address("app")
        assert address.identity == "postgresql://db:5432/app"
        assert unquote(urlsplit(address.url).password) == password
        assert "zq" not in repr(address) + repr(policy)


def test_a_password_in_its_own_variable_may_hold_any_character(load, monkeypatch):
    monkeypatch.setenv("PW", "a/b?c@d:e\n")
    assert load(url="mysql://me:${PW}@db/app").source_address("app").url == "mysql://me:a%2Fb%3Fc%40d%3Ae@db/app"


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "oracle://me:hunter@db/app"},
        {"url": "postgresql://me:hunter/app"},
        {"url": "sqlite://hunter.db"},
        {"store": "url: 's3://key:hunter@bucket'"},
        {"store": "url: 's3:/hunter'"},
        {"store": "url: 's3://b', endpoint: 'https://me:hunter@s3.test'"},
        {"store": "url: s3://key:a,hunter,b@bucket"},
        {"streams": "logs: {source: 'mysql://me:hunter@db/app'}"},
        {"top": "ledger: 'mysql://me:hunter@db/app"},
        {"top": "ledger: sqlite:///hunter.db"},
        {"top": "mysql://me:hunter@db/app: x"},
    ],
)
def test_a_misplaced_or_malformed_url_is_refused_unseen(refusal, settings):
    assert "hunter" not in refusal(**settings)


@pytest.mark.parametrize(
    ("url", "filed", "expected"),
    [
        ("mysql://db/app", "host=other\nport=1\nsocket=/s", {"host": "db", "port": "3306", "unix_socket": None}),
        ("mysql:///app", "host=other\nport=1\nsocket=/s", {"host": "other", "port": "1", "unix_socket": None}),
        ("mysql://db/app", "user=me\npassword='a#b\\sc' # note", {"user": "me", "password": "a#b c"}),
        ("mysql://you@db/app", "user=me\npassword=mine", {"user": "you", "password": None}),
        ("mysql://db/app", "ssl-verify-server-cert\nprompt=x", {"ssl_mode": "verify_identity"}),
        ("mysql://db/app?ssl=true", "skip-ssl", {"ssl_mode": "required"}),
        ("mysql://db/app?ssl_ca=/ca", "skip-ssl", {"ssl_mode": "verify_ca"}),
    ],
)
def test_the_mysql_option_file_fills_only_gaps(tmp_path, url, filed, expected):
    (tmp_path / ".my.cnf").write_text(f"[client]\n{filed}\n")
    settings = mysql_settings(split_server_url(url.removeprefix("mysql://")))
    assert {key: settings.get(key) for key in expected} == expected
