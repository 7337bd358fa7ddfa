"""The examples of `/docs`, sent as "Try it out" sends them, to a shop with the demo's items."""

from servers import in_process


def test_every_route_has_an_example_that_works(bundle, tmp_path):
    with in_process(bundle, state_dir=tmp_path, journal=True, deadline_ms=60_000) as app:
        spec, lists = app.http.get("/openapi.json").json(), []
        routes = [(path, method) for path, own in spec["paths"].items() for method in own]
        for path, method in routes:
            operation, body = spec["paths"][path][method], None
            given = {"path": {}, "query": {}}
            for own in operation.get("parameters", ()):
                if own["required"] or "example" in own:
                    given[own["in"]][own["name"]] = own["example"]
            if "requestBody" in operation:
                schema = operation["requestBody"]["content"]["application/json"]["schema"]
                [body] = spec["components"]["schemas"][schema["$ref"].split("/")[-1]]["examples"]
            url = path.format_map(given["path"])
            reply = app.http.request(method, url, params=given["query"], json=body)
            assert reply.is_success, f"{method} {url}: {reply.text}"
            if "Recommendations" in operation["tags"]:
                answer = reply.json()
                lists += answer.get("rows") or answer.get("results") or [answer]
    assert len(lists) >= 7
    assert all(own["items"] and not own["unknown_items"] for own in lists)
