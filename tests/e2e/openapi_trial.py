"""Has Schemathesis generate the requests of test_openapi.py, and judge the replies.

Of its checks, three are left out:
- `positive_data_acceptance`: many rules are beyond JSON Schema, such as that stages rise or that a
  path exists, so a valid request may get a 400. It may not be refused for its shape.
- `use_after_free` and `ensure_resource_availability` judge sequences made from links, and the
  document has none.
"""

import contextlib
import itertools
import re
from urllib.parse import parse_qsl, urlsplit

import hypothesis
import jsonschema_rs
import requests
import schemathesis
import urllib3
from hypothesis.internal.conjecture import providers
from schemathesis import GenerationMode, checks
from schemathesis.core.failures import FailureGroup
from schemathesis.core.parameters import ParameterLocation

from harness.api import TIMEOUT_S
from openapi_support import FILE, UPGRADE, example_body, unique

SEED = 1
STREAM_S = 0.1
METHODS = ["GET", "PUT", "POST", "DELETE", "OPTIONS", "PATCH", "TRACE"]
CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
    checks.missing_required_header,
    checks.allow_header_conformance,
]
TAR, BYTES = "application/x-tar", "application/octet-stream"

# Hypothesis would also draw on the literals of whatever modules other tests have loaded.
assert providers.is_local_module_file
providers.is_local_module_file = lambda path: False
schemathesis.serializer.alias(TAR, BYTES)


def bound_stream(response, **_):
    """Of a reply that need never end, only the start is read."""
    is_events = response.headers.get("Content-Type", "").startswith("text/event-stream")
    if is_events or response.status_code == 101:
        start = b""
        if is_events and response.raw.connection.sock:
            response.raw.connection.sock.settimeout(STREAM_S)
            with contextlib.suppress(urllib3.exceptions.ReadTimeoutError):
                start = response.raw.read1(65536)
        response.close()
        response._content, response._content_consumed = start, True


def has_members(case):
    return case.media_type == "application/json" and isinstance(case.body, dict)


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [*map(without_nulls, value)] if isinstance(value, list) else value


def with_plain_integers(value):
    """To JSON Schema 1.0 is an integer, but the document says how one is written."""
    if isinstance(value, dict):
        return {key: with_plain_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(with_plain_integers, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def rank(operation):
    """Lists come after what fills them, and what takes the node or a release away comes last."""
    method = operation.method.upper()
    return "{node_id}:" in operation.path, method == "DELETE", method == "GET"


class Trial:
    def __init__(self, world, directory, count, is_thorough):
        hypothesis.configuration.set_hypothesis_home_dir(directory)
        self.world, self.count, self.is_thorough = world, count, is_thorough
        self.document = world.api.request("GET", "/openapi-full.json").expect(200)
        settings = {
            "seed": SEED,
            "generation": {"with-security-parameters": False},
            # Not QUERY, which llhttp does not know: like any such word, it gets 400.
            "phases": {"coverage": {"unexpected-methods": METHODS}},
            "checks": {"not_a_server_error": {"expected-statuses": ["101", "2xx", "3xx", "4xx"]}},
        }
        config = schemathesis.Config.from_dict(settings)
        self.schema = schemathesis.openapi.from_dict(self.document, config=config)
        self.schema.validate()
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.hooks["response"].append(bound_stream)
        self.findings, self.failed_examples, self.inputs_tried = {}, {}, set()

    def operations(self):
        found = [result.ok() for result in self.schema.get_all_operations()]
        assert len(found) == sum(map(len, self.document["paths"].values()))
        return sorted(found, key=rank)

    def run(self, operation):
        name = operation.definition.raw["operationId"]
        ids, token = self.world.target(operation)
        # That check wants 401 for any text, but the contract's data plane gives 400 for most.
        auth_checks = [] if operation.path.startswith("/v1/sessions/") else [checks.ignored_auth]
        example = self.send(self.example(operation, ids), token, *auth_checks)
        if example.status_code >= 300:
            self.failed_examples[name] = example.text
        for number, case in enumerate(self.generate(operation, ids)):
            self.send(self.aim(case, ids if number % 8 != 3 else None), token)
            if self.is_thorough and number < self.count and has_members(case):
                self.send_members(operation, ids, token, case.body)

    def send_members(self, operation, ids, token, body):
        """Each in the example's body, where no other's fault can hide what it does."""
        reference = operation.definition.raw["requestBody"]["content"]["application/json"]["schema"]
        schema = self.document["components"]["schemas"][reference["$ref"].rpartition("/")[2]]
        for name in sorted(body.keys() & schema["properties"].keys()):
            case = self.example(operation, ids)
            case.body = {**case.body, name: body[name]}
            self.send(case, token)

    def example(self, operation, ids):
        content = operation.definition.raw.get("requestBody", {}).get("content", {})
        fields = {"path_parameters": ids, "headers": {"Idempotency-Key": unique()}}
        for media_type, description in content.items():
            name = description.get("schema", {}).get("$ref", "").rpartition("/")[2]
            body = example_body(name, self.world.stack.password) if name else bytes(1024)
            fields.update(media_type=media_type, body=body)
        if operation.path.endswith(("/files", "/files/tar")):
            is_tar = operation.path.endswith("tar")
            fields["query"] = {"path": "/tmp" if is_tar else FILE["path"]}
        return operation.Case(**fields)

    def generate(self, operation, ids):
        """Nothing that the stack answers bears on this, so it is the same in every run."""
        cases = []
        # The brief pass spends its time on queries and bodies.
        fixed = {} if self.is_thorough else {"path_parameters": ids}
        for mode in self._modes(operation):

            @hypothesis.seed(f"{SEED} {operation.label}")
            @hypothesis.settings(
                max_examples=self.count,
                database=None,
                deadline=None,
                phases=[hypothesis.Phase.generate],
                suppress_health_check=list(hypothesis.HealthCheck),
            )
            @hypothesis.given(operation.as_strategy(generation_mode=mode, **fixed))
            def collect(case):
                cases.append(case)

            collect()
        if not self.is_thorough:
            return cases
        boundaries = self.schema.iter_coverage_cases(
            operation,
            generation_modes=list(GenerationMode),
            generation_config=self.schema.config.generation,
        )
        return itertools.chain(cases, boundaries)

    def _modes(self, operation):
        """Hypothesis would search at length for a way to break a schema that allows any text."""
        parameters = [*operation.query]
        if self.is_thorough:
            parameters += [*operation.path_parameters, *operation.headers]
        schemas = [parameter.definition["schema"] for parameter in parameters]
        content = operation.definition.raw.get("requestBody", {}).get("content", {})
        # The brief pass has the time for only one of the operations that take the same.
        inputs = repr((schemas, content))
        if inputs in self.inputs_tried and not self.is_thorough:
            return []
        self.inputs_tried.add(inputs)
        if "application/json" in content or any(each != {"type": "string"} for each in schemas):
            return list(GenerationMode)
        return [GenerationMode.POSITIVE] if schemas or content else []

    @staticmethod
    def aim(case, ids):
        """Swaps what would end most requests early for the real thing, unless it is being tried."""
        if has_members(case):
            case.body = with_plain_integers(case.body)
        if ids is None:
            return case
        if not case.meta.is_negative_at(ParameterLocation.PATH):
            case.path_parameters.update({key: ids[key] for key in ids if key != "rest"})
        if not case.meta.is_negative_at(ParameterLocation.HEADER):
            case.headers.pop("X-Space-Project", None)
            case.headers.pop("X-Space-Egress-Profiles", None)
            if "Idempotency-Key" in case.headers:
                case.headers["Idempotency-Key"] = unique()
        return case

    def send(self, case, token, *more_checks):
        api, path = self.world.api, case.operation.path
        headers = {"Authorization": f"Bearer {token}"}
        headers.update(UPGRADE if path.endswith("/attach") else {})
        options = {
            "base_url": api.data_plane_url if path.startswith("/v1/sessions/") else api.url,
            "session": self.session,
            "headers": headers,
            "timeout": TIMEOUT_S,
            "allow_redirects": False,
        }
        response = case.call(**options)
        chosen = [*CHECKS, *more_checks]
        if case.meta and not self.is_lenient(case, response):
            chosen.append(checks.negative_data_rejection)
        # The proxy passes on any method, which OpenAPI has no word for.
        if case.meta and "/proxy/" not in path:
            chosen.append(checks.unsupported_method)
        try:
            case.validate_response(response, chosen, headers=headers, transport_kwargs=options)
        except FailureGroup as group:
            self.find(case, group.exceptions[0].message, group.message)
        is_valid = case.meta and case.meta.generation.mode.is_positive
        if is_valid and response.status_code in (415, 422):
            self.find(case, "shape", f"It is valid, but got {response.text}{case.body!r:.500}")
        if response.status_code == 202 and "job_id" in (build := response.json()):
            api.request(
                "POST", "/v1/templates/{template_name}/builds/{job_id}:cancel".format(**build)
            )
        return response

    def is_lenient(self, case, response):
        """Whether it breaks a schema only in a way that the document's own words allow."""
        negative = {place for place in ParameterLocation if case.meta.is_negative_at(place)}
        if negative & {ParameterLocation.QUERY, ParameterLocation.HEADER}:
            query = parse_qsl(urlsplit(response.request.url).query, keep_blank_values=True)
            values = [*(value for _, value in query), *response.request.headers.values()]
            return "" in values or len(dict(query)) < len(query)
        if negative != {ParameterLocation.BODY} or case.media_type != "application/json":
            return False
        described = case.operation.definition.raw["requestBody"]
        if not isinstance(case.body, dict):
            return "Anything but an object is ignored" in described.get("description", "")
        schema = described["content"][case.media_type]["schema"]
        whole = {**schema, "components": self.document["components"]}
        return jsonschema_rs.is_valid(whole, without_nulls(case.body), validate_formats=True)

    def find(self, case, kind, text):
        key = case.operation.label, re.sub(r"\d+", "", kind)[:200]
        self.findings.setdefault(key, f"{case.operation.label}: {text[:2500]}")
