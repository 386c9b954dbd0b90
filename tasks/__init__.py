"""One Prefect task per step of a flow."""

from proofmark.conf.prefect_defaults import set_prefect_defaults

set_prefect_defaults()
