"""What "Try it out" sends from `/docs`. Each example works on `segue demo` as it stands.

Without one, Swagger UI makes up a body from the schema, which the service would refuse.
"""

from typing import Any

USER = "customer-1"
PARAMETERS: dict[str, dict[str, Any]] = {
    "read_history": {"user_id": USER},
    "erase_history": {"user_id": "customer-2"},
    "merge_history": {"user_id": USER},
    "search_items": {"q": "tent"},
    "drop_edits": {"id": ["tent-family"]},
}
"""By the name of the route's function."""
BODIES: dict[str, dict[str, Any]] = {
    "recommend": {"history": ["tent-plus"], "k": 3, "include": ["title", "price"]},
    "recommend_page": {
        "history": ["tent-plus"],
        "rows": [
            {"k": 3, "diversity": 0.3, "boost": [{"column": "price", "power": 0.5}]},
            {"k": 3, "model": "trending", "max_per": {"category": 1}},
            {"k": 3, "filter": {"price": {"lte": 20}}, "cursor": True},
        ],
    },
    "recommend_batch": {
        "requests": [{"history": ["tent-plus"], "k": 3}, {"cart": ["grinder-plus"], "k": 3}]
    },
    "similar": {"item_id": "tent-plus", "k": 3, "include": ["title"]},
    "add_events": {"events": [{"user_id": USER, "item_id": "tent-plus", "event_type": "view"}]},
    "merge_history": {"from": "guest-7"},
    "put_items": {
        "items": [
            {"item_id": "tent-family", "title": "Family Tent", "category": "Camping", "price": 299}
        ]
    },
    "set_availability": {"unavailable": ["descaler-basic"], "available": ["tent-plus"]},
}


def add_examples(spec: dict[str, Any]) -> None:
    """Put them in an OpenAPI document."""
    for operation in (each for path in spec["paths"].values() for each in path.values()):
        name = operation["operationId"]
        for parameter in operation.get("parameters", ()):
            if parameter["name"] in PARAMETERS.get(name, ()):
                parameter["example"] = PARAMETERS[name][parameter["name"]]
        if name in BODIES:
            reference = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
            spec["components"]["schemas"][reference.rpartition("/")[2]]["examples"] = [BODIES[name]]
