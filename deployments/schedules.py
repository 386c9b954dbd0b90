"""Recurring audits. Each spec gets a deployment of its own, which deploying again leaves alone."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import available_timezones

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.objects import ConcurrencyLimitStrategy, ConcurrencyOptions
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from pydantic import ValidationError

from proofmark.components.errors import InputError, suggest
from proofmark.deployments.stack import lasting_server
from proofmark.tasks.step import TAG

_TAG = "scheduled"
_PREFIX = "scheduled "


@dataclass(frozen=True)
class Scheduled:
    name: str
    spec: str
    when: str

    def __str__(self) -> str:
        return f"{self.name}  {self.when}  {self.spec}"


def add(name: str, spec: Path, cron: str, timezone: str, trust_code: bool) -> None:
    wanted = _schedule(cron, timezone)
    with _client() as client:
        try:
            audit = client.read_deployment_by_name("audit/audit")
        except ObjectNotFound:
            raise InputError("This Prefect server has no audit deployment. Run `proofmark deploy`.") from None
        earlier = [one for one in _deployments(client) if one.name == _deployment_name(name)]
        if earlier and not _is_of(earlier[0], spec):
            raise InputError(
                f"{earlier[0].parameters.get('spec')} is scheduled under the same name, '{name}', and the two "
                "would share one baseline. Give this spec another `name`, or remove that schedule."
            )
        kept = [each for one in earlier for each in one.schedules if each.schedule != wanted]
        client.create_deployment(
            audit.flow_id,
            _deployment_name(name),
            schedules=[
                *(DeploymentScheduleCreate(schedule=one.schedule, active=one.active) for one in kept),
                DeploymentScheduleCreate(schedule=wanted),
            ],
            parameters={"spec": str(spec), "trust_code": trust_code},
            tags=[*audit.tags, _TAG],
            # Audits that were missed while the stack was down come due together, and one is enough.
            concurrency_limit=1,
            concurrency_options=ConcurrencyOptions(collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
            description=audit.description,
            entrypoint=audit.entrypoint,
            work_pool_name=audit.work_pool_name,
            job_variables=audit.job_variables,
            pull_steps=audit.pull_steps,
            parameter_openapi_schema=audit.parameter_openapi_schema,
            enforce_parameter_schema=audit.enforce_parameter_schema,
        )


def listed() -> list[Scheduled]:
    with _client() as client:
        return [
            Scheduled(
                one.name.removeprefix(_PREFIX),
                str(one.parameters.get("spec")),
                _words(each.schedule) + ("" if each.active and not one.paused else ", paused"),
            )
            for one in sorted(_deployments(client), key=lambda one: one.name)
            for each in one.schedules
        ]


def remove(name_or_spec: str) -> str:
    """Past runs, the baseline and the trend stay."""
    with _client() as client:
        deployments = _deployments(client)
        # A spec that was renamed and scheduled again has two.
        named = _deployment_name(name_or_spec)
        chosen = [one for one in deployments if one.name == named or _is_of(one, Path(name_or_spec))]
        for one in chosen:
            client.delete_deployment(one.id)
    if chosen:
        return ", ".join(one.name.removeprefix(_PREFIX) for one in chosen)
    names = [one.name.removeprefix(_PREFIX) for one in deployments]
    raise InputError(
        f"'{name_or_spec}' is not scheduled. {suggest(name_or_spec, names) if names else 'Nothing is.'}"
    )


@contextmanager
def _client() -> Iterator[SyncPrefectClient]:
    with lasting_server(), get_client(sync_client=True) as client:
        yield client


def _deployments(client: SyncPrefectClient) -> list[DeploymentResponse]:
    ours = DeploymentFilter.model_validate({"tags": {"all_": [TAG, _TAG]}})
    found: list[DeploymentResponse] = []
    while page := client.read_deployments(deployment_filter=ours, offset=len(found)):
        found += page
    return found


def _deployment_name(name: str) -> str:
    return _PREFIX + re.sub(r"[/%&<>]", "_", name)


def _is_of(deployment: DeploymentResponse, spec: Path) -> bool:
    return Path(str(deployment.parameters.get("spec"))).resolve() == spec.expanduser().resolve()


def _schedule(cron: str, timezone: str) -> CronSchedule:
    if timezone not in available_timezones():
        raise InputError(f"Unknown time zone '{timezone}'. Write it as UTC or Europe/Paris.")
    try:
        # A sixth field would be read as seconds, where other schedulers put it first.
        if len(cron.split()) <= 5:
            return CronSchedule(cron=" ".join(cron.split()), timezone=timezone)
    except ValidationError:
        pass
    raise InputError(
        f"'{cron}' is not a cron schedule. Its five fields are minute, hour, day, month and weekday."
    )


def _words(schedule: object) -> str:
    return f'"{schedule.cron}" {schedule.timezone}' if isinstance(schedule, CronSchedule) else "set in the UI"
