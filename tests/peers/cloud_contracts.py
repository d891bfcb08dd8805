"""Checks logged requests against the clouds' published API definitions. Each check gives a list of faults."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft4Validator, Draft202012Validator

Json = Any


def match_path(templates: Iterable[str], path: str) -> tuple[str, dict[str, str]] | None:
    """The most literal template that fits, with the values of its placeholders."""
    for template in sorted(templates, key=lambda template: template.count("{")):
        if found := re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template), path):
            return template, {name: unquote(value) for name, value in found.groupdict().items()}
    return None


class Hetzner:
    """Hetzner's OpenAPI document, with the changes that were announced after it."""

    def __init__(self, contracts: Path) -> None:
        self.spec = json.loads((contracts / "hetzner.openapi.json").read_text(), object_hook=self._drop_deprecated)
        self.paths = self.spec["paths"]
        for path in ("/volumes", "/volumes/{id}/actions/attach"):
            schema = self._body_schema(self.paths[path]["post"])
            schema["properties"]["assignee"] = {"properties": {"id": {"type": "integer"}, "type": {"const": "server"}}}
            schema["required"] = [name for name in schema["required"] if name != "server"]
        # Hetzner's own Go client sends ids as numbers.
        self._body_schema(self.paths["/servers"]["post"])["properties"]["ssh_keys"]["items"] = {
            "type": ["string", "integer"]
        }
        self.paths["/load_balancers/{id}"]["delete"]["responses"] = self.paths["/servers/{id}/actions/poweron"]["post"][
            "responses"
        ]

    @staticmethod
    def _drop_deprecated(schema: dict[str, Json]) -> dict[str, Json]:
        if isinstance(schema.get("required"), list):
            schema["required"] = [name for name in schema["required"] if name != "deprecated"]
        return schema

    @staticmethod
    def _body_schema(holder: Json) -> Json:
        return holder.get("requestBody", holder).get("content", {}).get("application/json", {}).get("schema")

    def _operation(self, method: str, path: str) -> Json:
        found = match_path(self.paths, path.removeprefix("/v1"))
        return found and self.paths[found[0]].get(method.lower())

    def _resolve(self, node: Json) -> Json:
        while "$ref" in node:
            _, section, kind, name = node["$ref"].split("/")
            node = self.spec[section][kind][name]
        return node

    def _violations(self, schema: Json, value: Json) -> list[str]:
        validator = Draft202012Validator({**schema, "components": self.spec["components"]})
        return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(value)]

    def _alternatives(self, schema: Json) -> Iterator[Json]:
        schema = self._resolve(schema)
        yield schema
        for keyword in ("allOf", "anyOf", "oneOf"):
            for inner in schema.get(keyword, []):
                yield from self._alternatives(inner)

    def _unknown_fields(self, schemas: list[Json], value: Json) -> Iterator[str]:
        """The document leaves its objects open, so a validator would let a misspelt field through."""
        schemas = [inner for schema in schemas for inner in self._alternatives(schema)]
        if isinstance(value, list):
            for item in value:
                yield from self._unknown_fields([schema["items"] for schema in schemas if "items" in schema], item)
        elif isinstance(value, dict) and any("properties" in schema for schema in schemas):
            for name, field in value.items():
                known = [schema["properties"][name] for schema in schemas if name in schema.get("properties", {})]
                yield from self._unknown_fields(known, field) if known else [f"unknown field {name}"]

    def check(self, request: Json) -> list[str]:
        operation = self._operation(request["method"], request["path"])
        if not operation or operation.get("deprecated"):
            return ["no such operation"]
        parameters = {p["name"]: p for p in map(self._resolve, operation.get("parameters", [])) if p["in"] == "query"}
        sent = {name for name, _ in request["query"]}
        faults = [
            f"missing parameter {name}" for name, p in parameters.items() if p.get("required") and name not in sent
        ]
        for name, text in request["query"]:
            if name not in parameters:
                faults.append(f"unknown parameter {name}")
                continue
            schema = self._resolve(parameters[name]["schema"])
            schema = self._resolve(schema.get("items", schema))
            faults += self._violations(schema, text if schema.get("type") == "string" else json.loads(text))
        schema = self._body_schema(operation)
        if schema is None:
            return faults + (["unexpected body"] if request["body"] else [])
        return (
            faults
            + self._violations(schema, request["body"] or {})
            + list(self._unknown_fields([schema], request["body"]))
        )

    def check_reply(self, method: str, path: str, status: int, body: Json) -> list[str]:
        responses = self._operation(method, path)["responses"]
        response = responses.get(str(status)) or responses.get(f"{status // 100}xx")
        if response is None:
            return [f"unexpected status {status}"]
        schema = self._body_schema(self._resolve(response))
        return self._violations(schema, body) if schema else []


class Proxmox:
    """The data behind Proxmox's API viewer."""

    def __init__(self, contracts: Path) -> None:
        self.paths = json.loads((contracts / "proxmox.schema.json").read_text())["paths"]

    def check(self, request: Json) -> list[str]:
        found = match_path(self.paths, request["path"].removeprefix("/api2/json"))
        operation = found and self.paths[found[0]].get(request["method"])
        if not found or not operation or not operation.get("allowtoken"):
            return ["no such operation for a token"]
        if request["method"] in ("GET", "DELETE") and request["body"]:
            return ["unexpected body"]
        sent = {**found[1], **dict(request["query"]), **(request["body"] or {})}
        return list(self._fields(operation["parameters"].get("properties", {}), sent))

    def _fields(self, schemas: dict[str, Json], sent: dict[str, Json]) -> Iterator[str]:
        for name, schema in schemas.items():
            if not (schema.get("optional") or "alias" in schema or name in sent):
                yield f"missing {name}"
        for name, value in sent.items():
            schema = schemas.get(name) or schemas.get(re.sub(r"\d+$", "[n]", name))
            text = str(int(value)) if isinstance(value, bool) else str(value)
            yield from (f"{name}: {fault}" for fault in (self._value(schema, text) if schema else ["unknown"]))

    def _value(self, schema: Json, text: str) -> Iterator[str]:
        shape = {"boolean": "[01]", "integer": r"-?\d+", "number": r"-?[\d.]+"}.get(schema.get("type"))
        if shape and not re.fullmatch(shape, text):
            yield f"{text} is not of type {schema['type']}"
        elif shape and not float(schema.get("minimum", "-inf")) <= float(text) <= float(schema.get("maximum", "inf")):
            yield f"{text} is out of range"
        if schema.get("enum") and text not in schema["enum"]:
            yield f"{text} is not one of {schema['enum']}"
        if len(text) > schema.get("maxLength", len(text)):
            yield "too long"
        # Perl writes "(?^:" and "(?^i:" for a group with flags of its own.
        if "pattern" in schema and not re.fullmatch(schema["pattern"].replace("(?^", "(?"), text):
            yield f"{text} does not match {schema['pattern']}"
        if isinstance(schema.get("format"), dict):
            yield from self._property_string(schema["format"], text)

    def _property_string(self, keys: dict[str, Json], text: str) -> Iterator[str]:
        default = next((name for name, key in keys.items() if key.get("default_key")), "")
        pairs = [part.split("=", 1) if "=" in part else [default, part] for part in text.split(",")]
        sent = {name: value for name, value in pairs}
        if len(sent) < len(pairs):
            yield "a key is repeated"
        # `virtio=MAC` stands for `model=virtio,macaddr=MAC`.
        for name in [name for name in sent if "keyAlias" in keys.get(name, {})]:
            sent |= {keys[name]["keyAlias"]: name, keys[name]["alias"]: sent.pop(name)}
        yield from self._fields(keys, sent)


class Azure:
    """Resource Manager's schemas, closed. They cover PUT; a PATCH is checked as a PUT without its location."""

    def __init__(self, contracts: Path) -> None:
        self.folder = contracts / "azure"
        self.index = json.loads((self.folder / "index.json").read_text())

    @staticmethod
    def _drop_required(schema: dict[str, Json]) -> dict[str, Json]:
        if "creationData" in schema.get("required", []) or "location" in schema.get("required", []):
            del schema["required"]
        return schema

    def check(self, request: Json) -> list[str]:
        if ".blob." in request["host"] or not request["path"].startswith("/subscriptions/"):
            return []
        _, separator, rest = request["path"].lower().rpartition("/providers/")
        namespace, *segments = rest.split("/")
        entry = self.index.get(
            "/".join([namespace, *segments[::2]]) if separator else "microsoft.resources/resourcegroups"
        )
        is_write = request["method"] in ("PUT", "PATCH")
        if entry is None:
            return ["no such resource type"] if is_write else []
        if dict(request["query"]).get("api-version") != entry["apiVersion"]:
            return [f"the api-version is not {entry['apiVersion']}"]
        if not is_write:
            return []
        hook = self._drop_required if request["method"] == "PATCH" else None
        schema = json.loads((self.folder / entry["schema"]).read_text(), object_hook=hook)
        return [f"{error.json_path}: {error.message}" for error in Draft4Validator(schema).iter_errors(request["body"])]


CHECKERS: dict[str, type[Hetzner | Proxmox | Azure]] = {"hetzner": Hetzner, "proxmox": Proxmox, "azure": Azure}
