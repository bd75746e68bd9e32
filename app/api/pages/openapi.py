"""The parts of the OpenAPI document that FastAPI cannot see, because the guard provides them."""

import json
import re
from typing import Any

from fastapi import FastAPI

from ..auth.guard import guarded_routes
from ..auth.policy import Role
from ..problems import Problem


def complete_openapi(app: FastAPI) -> None:
    generate, routes = app.openapi, guarded_routes(app)

    def document() -> dict[str, Any]:
        if app.openapi_schema:
            return app.openapi_schema
        schema = generate()
        problem = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas = schema["components"]["schemas"]
        schemas |= problem.pop("$defs") | {"Problem": problem}
        schema["components"]["securitySchemes"] = {"ApiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"}}
        schema["security"] = [{"ApiKey": []}, {}]  # a server on loopback may have no key
        for route in routes:
            if route.include_in_schema and route.role is Role.ANYONE:
                schema["paths"][route.path]["get"]["security"] = []
        # A generated client would send the default, which a gallery's key does not open.
        for operation in (operation for methods in schema["paths"].values() for operation in methods.values()):
            for parameter in operation.get("parameters", ()):
                if parameter["name"] == "gallery":
                    parameter["schema"].pop("default", None)
        # A class that shares its name with one of the core's ends in Json, which clients need not see.
        app.openapi_schema = json.loads(re.sub(r'(?<=[a-z])Json(?=")', "", json.dumps(schema)))
        return app.openapi_schema

    app.openapi = document  # type: ignore[method-assign]
