import base64
import contextlib
import time

import jwt
import pytest

from segue.client import Client, ServiceError
from segue_service.errors import Failure
from segue_service.http.access import Access, Role
from segue_service.http.app import ENDPOINTS
from segue_service.options import AccessOptions
from servers import eventually, in_process, serving

SHOP = "https://shop.example"
OLD, NEW, ROOT = (f"{name}-key".ljust(32, "x") for name in ("old", "new", "root"))
GUARDED = [
    ("POST", "/recommend", {}),
    ("POST", "/recommend/batch", {"requests": []}),
    ("POST", "/similar", {"item_id": "a"}),
    ("POST", "/events", {"events": []}),
    ("POST", "/users/u/merge", {"from": "g"}),
    ("GET", "/items", None),
    ("GET", "/model", None),
]
ADMIN = [
    ("GET", "/users/u/history", None),
    ("DELETE", "/users/u/history", None),
    ("PUT", "/items/availability", {}),
]


@pytest.fixture(scope="module")
def guarded(bundle):
    flags = ["--admin-key", ROOT, "--cors-origin", SHOP]
    with serving(bundle, *flags, env={"SEGUE_API_KEY": f"{OLD}, {NEW}"}) as server:
        yield server


def statuses(server, calls, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return {
        server.http.request(method, path, json=body, headers=headers).status_code
        for method, path, body in calls
    }


def test_without_a_valid_key_only_probes_metrics_and_pages_answer(guarded):
    assert statuses(guarded, GUARDED + ADMIN) == {401}
    for wrong in (f"Bearer {OLD[:-1]}", f"Bearer {OLD}x", "Bearer", f"Basic {OLD}", b"Bearer \xff"):
        assert statuses(guarded, GUARDED + ADMIN, authorization=wrong) == {401}
    paths = [
        "/",
        "/docs",
        "/docs/swagger-ui.css",
        "/openapi.json",
        "/healthz",
        "/readyz",
        "/metrics",
    ]
    assert statuses(guarded, [("GET", path, None) for path in paths]) == {200}


def test_each_api_key_works_in_either_header_but_not_on_admin_routes(guarded):
    assert statuses(guarded, GUARDED, authorization=f"Bearer {OLD}") == {200}
    assert statuses(guarded, GUARDED, x_api_key=NEW) == {200}
    assert statuses(guarded, ADMIN, x_api_key=NEW) == {403}


def test_the_admin_key_works_everywhere(guarded):
    assert statuses(guarded, GUARDED + ADMIN, x_api_key=ROOT) == {200}


def test_with_no_admin_key_nobody_may_use_admin_routes(bundle, tmp_path):
    with in_process(bundle, state_dir=tmp_path, api_key=["one", "two"]) as server:
        assert statuses(server, GUARDED, x_api_key="two") == {200}
        assert statuses(server, ADMIN, x_api_key="one") == {403}


def bearer(key=OLD, algorithm="HS256", **claims):
    claims = {"sub": "u", "exp": time.time() + 600} | claims
    given = {name: value for name, value in claims.items() if value is not None}
    return f"Bearer {jwt.encode(given, key, algorithm)}"


def naming(*users):
    """Every call that a token may make about users, with the last of these in any one place."""
    return [
        ("POST", "/recommend", {"user_id": users[-1], "only_seen": True}),
        ("POST", "/recommend/page", {"user_id": users[-1], "rows": [{"only_seen": True}]}),
        ("POST", "/similar", {"user_id": users[-1], "item_id": "a"}),
        ("POST", "/recommend/batch", {"requests": [{}, *({"user_id": u} for u in users)]}),
        ("POST", "/events", {"events": [{"user_id": u, "item_id": "a"} for u in users]}),
    ]


@pytest.mark.parametrize("page", [{}, {"origin": SHOP}])
def test_a_token_recommends_for_and_sends_events_of_its_own_user_only(guarded, user, page):
    token = bearer(sub=user)
    assert statuses(guarded, naming(user, "other"), authorization=token, **page) == {403}
    for name in (user, "other"):
        stored = guarded.http.get(f"/users/{name}/history", headers={"x-api-key": ROOT})
        assert stored.json() == {"history": []}
    assert statuses(guarded, naming(user) + GUARDED[:4], authorization=token, **page) == {200}
    assert statuses(guarded, GUARDED[4:] + ADMIN, authorization=bearer(sub="u"), **page) == {403}


def test_a_token_is_checked_in_a_body_that_is_large_enough_for_the_thread(guarded):
    call = [("POST", "/recommend", {"user_id": "other", "exclude": ["a"] * 9_000})]
    assert statuses(guarded, call, authorization=bearer()) == {403}


def test_a_token_may_be_signed_with_any_api_key_by_a_clock_that_is_ahead(guarded):
    for token in (bearer(OLD), bearer(NEW), bearer(iat=time.time() + 60)):
        assert statuses(guarded, naming("u"), authorization=token) == {200}


@pytest.mark.filterwarnings("ignore::jwt.InsecureKeyLengthWarning")
def test_any_other_token_gets_401(guarded):
    nested = base64.urlsafe_b64encode(b"[" * 30_000).decode()
    wrong = [bearer("x" * 32), bearer(ROOT), bearer(None, "none"), bearer(algorithm="HS512")]
    wrong += [bearer(exp=exp) for exp in (None, time.time() - 1, "soon", float("inf"), [1])]
    wrong += [bearer(sub=None), bearer(sub=7), bearer(aud="another service")]
    wrong += [bearer()[:-2], f"Bearer {nested}.e30.e30", "Bearer a.b.c"]
    for token in wrong:
        assert statuses(guarded, naming("u")[:1], authorization=token) == {401}, token[:200]
    late = guarded.http.post("/recommend", headers={"authorization": bearer(NEW, exp=1)})
    assert "expired" in late.json()["error"]["message"]


@pytest.mark.parametrize("key", [OLD, ROOT])
def test_a_key_in_a_page_of_another_origin_names_no_user(guarded, key):
    about_users = [*naming("u"), ("POST", "/users/u/merge", {"from": "g"})]
    assert statuses(guarded, about_users + ADMIN, x_api_key=key, origin=SHOP) == {403}
    assert statuses(guarded, GUARDED[:4] + GUARDED[5:], x_api_key=key, origin=SHOP) == {200}
    both = {"x_api_key": key, "authorization": bearer(), "origin": SHOP}
    assert statuses(guarded, naming("u"), **both) == {200}
    assert statuses(guarded, about_users, x_api_key=key, origin=guarded.url) == {200}


def test_with_no_key_a_page_of_another_origin_still_cannot_use_admin_routes(bundle, tmp_path):
    with in_process(bundle, state_dir=tmp_path, cors_origin="*") as server:
        assert statuses(server, GUARDED, origin=SHOP) == {200}
        assert statuses(server, ADMIN, origin=SHOP) == {403}


def test_the_clients_token_is_a_key_for_one_user_who_sees_their_own_history(guarded, items):
    with Client(guarded.url, key=OLD) as back_end:
        token, expired = back_end.token(42, 60), back_end.token(42, -1)
    with Client(guarded.url, key=token, timeout=60) as page:
        page.send_events([{"user_id": 42, "item_id": items[0]}])
        reply = page.recommend(user_id=42, only_seen=True)
        assert [item.item_id for item in reply.items] == items[:1]
    with Client(guarded.url, key=expired) as page, pytest.raises(ServiceError, match="expired"):
        page.recommend(user_id=42)


def test_keys_are_never_logged(guarded):
    for key in (ROOT, "wrong-key"):
        response = guarded.http.get("/model", headers={"x-api-key": key})
    eventually(lambda: guarded.logs(response.headers["x-request-id"]))
    assert "-key" not in guarded.log_file.read_text()


def test_a_foreign_page_cannot_write_even_where_no_key_is_needed(server, user):
    call = [("POST", "/events", {"events": [{"user_id": user, "item_id": "a"}]})]
    assert statuses(server, call, origin=SHOP) == {403}
    assert server.http.get(f"/users/{user}/history").json() == {"history": []}
    assert statuses(server, call, origin=server.url) == {200}


def test_only_a_named_origin_passes_the_preflight(guarded):
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "x-api-key",
    }
    allowed = guarded.http.options("/recommend", headers={"origin": SHOP, **asking})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, SHOP)
    refused = guarded.http.options("/recommend", headers={"origin": f"{SHOP}.example", **asking})
    assert refused.json()["error"]["code"] == "forbidden"
    keyless = guarded.http.post("/recommend", headers={"origin": SHOP})
    assert (keyless.status_code, keyless.headers["access-control-allow-origin"]) == (401, SHOP)


def calls_but(*paths):
    """Every route that has data, so that a new one is closed until a test here says otherwise."""
    return [
        (method, route.path.replace("{", "").replace("}", ""), {})
        for route in ENDPOINTS
        for method in route.methods
        if route.include_in_schema and route.path not in ("/healthz", "/readyz", "/metrics")
        if f"{method} {route.path}" not in paths
    ]


FOR_TOKENS = [
    f"POST {path}"
    for path in ("/recommend", "/recommend/batch", "/recommend/page", "/similar", "/events")
]
FOR_API_KEYS = [
    *FOR_TOKENS,
    "POST /users/{user_id}/merge",
    *(f"GET {path}" for path in ("/items", "/items/availability", "/model")),
]


def test_every_other_route_is_closed_to_tokens_api_keys_pages_and_a_mounted_apps_visitors(
    guarded, bundle, tmp_path
):
    assert statuses(guarded, calls_but()) == {401}
    assert statuses(guarded, calls_but(*FOR_TOKENS), authorization=bearer()) == {403}
    assert statuses(guarded, calls_but(*FOR_API_KEYS), x_api_key=OLD) == {403}
    assert statuses(guarded, calls_but(*FOR_API_KEYS), x_api_key=ROOT, origin=SHOP) == {403}
    with in_process(bundle, state_dir=tmp_path, no_auth=False) as mounted:
        assert statuses(mounted, calls_but(*FOR_API_KEYS)) == {403}


def test_with_no_key_a_site_that_points_its_name_at_the_service_gets_nothing(server, guarded):
    reads = [("GET", "/users/u/history", None), ("GET", "/model", None)]
    for host in ("site.example:8000", "localhost.site.example", "127.0.0.1.site.example."):
        assert statuses(server, calls_but(), host=host, origin=f"http://{host}") == {403}
        assert statuses(server, reads, host=host) == {403}
        assert statuses(server, [("GET", "/readyz", None)], host=host) == {200}
        assert statuses(guarded, reads, host=host, x_api_key=ROOT) == {200}
    for host in ("localhost:8000", "[::1]:80", "10.0.0.7", "segue", "segue.shop.svc.cluster.local"):
        assert statuses(server, reads, host=host) == {200}


def test_with_no_auth_a_public_name_serves_back_ends_and_named_origins_only():
    def passes(role, host=b"site.example", **more):
        options = AccessOptions(no_auth=True, cors_origin=[SHOP, "https://segue.example"])
        headers = {b"host": host} | {name.encode(): own.encode() for name, own in more.items()}
        with contextlib.suppress(Failure):
            return bool(Access(options, is_standalone=True).check(role, headers))
        return False

    assert passes(Role.API)
    assert passes(Role.USER, origin=SHOP)
    assert passes(Role.ADMIN, b"segue.example", origin="https://segue.example")
    assert not passes(Role.USER, origin="http://site.example")
    assert not passes(Role.ADMIN)
