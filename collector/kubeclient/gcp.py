"""The kubeconfig's `gcp` auth provider, which kubectl had until 1.25."""

import os
import shlex
from datetime import datetime, timedelta

import msgspec

from collector.kube.meta import to_utc
from collector.kubeclient.exec_plugin import run_command
from collector.kubeclient.kubeconfig import CredentialsError, Entry
from collector.util import clock

# Longer than the time between two loads of the kubeconfig.
_EXPIRY_MARGIN = timedelta(minutes=5)
_NAME = "the kubeconfig's gcp auth provider"
_FIX = "run `gcloud container clusters get-credentials` to renew the kubeconfig"


class _Credential(msgspec.Struct):
    access_token: str


class _Output(msgspec.Struct):
    credential: _Credential


async def access_token(config: Entry) -> str:
    expiry = to_utc(datetime.fromisoformat(config["expiry"])) if config.get("expiry") else None
    if config.get("access-token") and (expiry is None or expiry > clock.now() + _EXPIRY_MARGIN):
        return str(config["access-token"])
    if "cmd-path" not in config:
        raise CredentialsError(f"{_NAME} has no valid token and no cmd-path; {_FIX}")
    command = {"command": config["cmd-path"], "args": shlex.split(config.get("cmd-args", ""))}
    output = await run_command(_NAME, command, dict(os.environ), is_interactive=False)
    try:
        return msgspec.json.decode(output, type=_Output).credential.access_token
    except ValueError:
        raise CredentialsError(f"{_NAME} printed no access token; {_FIX}") from None
