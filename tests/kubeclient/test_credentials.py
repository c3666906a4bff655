import asyncio
import base64
import codecs
import json
import os
import shutil
from contextlib import aclosing
from pathlib import Path
from unittest import mock

import pytest
import yaml
from aiohttp import web

from collector.kubeclient import exec_plugin
from collector.kubeclient.api import Unreachable
from collector.kubeclient.credentials import Credentials, CredentialsError
from collector.kubeclient.kubelet_trust import KubeletCredentials, KubeletTrust, TrustError
from lab.loopback import serving
from tests.support.lab import write_kubeconfig
from tests.support.scripted import until


async def whoami(request):
    certificate = request.transport.get_extra_info("peercert")
    return web.Response(text=certificate["subject"][0][0][1] if certificate else request.headers["Authorization"])


async def test_an_intermediate_certificate_is_trusted_and_another_is_not(client, server_tls, pki):
    async with serving(whoami, server_tls) as port:
        async with client(f"https://127.0.0.1:{port}") as api:
            assert await api.read("/", limit=99) == b"Bearer t"
        for wrong in ({"certificate_authority": str(pki / "old.crt")}, {"tls_server_name": "other.invalid"}):
            async with client(f"https://127.0.0.1:{port}", **wrong) as api:
                with pytest.raises(Unreachable, match="certificate is not trusted"):
                    await api.read("/", limit=99)


async def test_netrc_is_not_read(client, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with serving(whoami) as port, client(f"http://127.0.0.1:{port}") as api:
        assert await api.read("/", limit=99) == b"Bearer t"


@pytest.mark.usefixtures("always_reloading")
async def test_a_certificate_that_is_renewed_in_place_is_used(client, server_tls, pki, tmp_path):
    user = {"client-certificate": "me.crt", "client-key": "me.key"}
    async with serving(whoami, server_tls) as port, client(f"https://127.0.0.1:{port}", user) as api:
        for name in ("old", "new"):
            for suffix in ("crt", "key"):
                shutil.copy(pki / f"{name}.{suffix}", tmp_path / f"me.{suffix}")
            assert await api.read("/", limit=99) == name.encode()


async def test_files_are_merged_as_kubectl_merges_them(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "users").mkdir()
    (tmp_path / "users/token").write_text("first")
    (tmp_path / "users/config").write_text("users: [{name: test, user: {tokenFile: token, token: '', exec: null}}]")
    write_kubeconfig(tmp_path / "config", "http://127.0.0.1:1", {"token": "second"})
    paths = os.pathsep.join(str(tmp_path / name) for name in ("empty", "absent", "users/config", "config"))
    async with aclosing(Credentials(paths, None)) as loaded:
        assert await loaded.headers() == {"Authorization": "Bearer first"}


@pytest.mark.parametrize("inline", [["crt"], ["key"], ["crt", "key"]])
async def test_a_certificate_and_its_key_are_each_inline_or_in_a_file(
    client, server_tls, pki, inline, tmp_path_factory
):
    user = {}
    for field, suffix in (("client-certificate", "crt"), ("client-key", "key")):
        path = pki / f"old.{suffix}"
        user |= {f"{field}-data": data(path.read_bytes().strip())} if suffix in inline else {field: str(path)}
    scratch = tmp_path_factory.mktemp("scratch")
    async with serving(whoami, server_tls) as port, client(f"https://127.0.0.1:{port}", user) as api:
        with mock.patch("tempfile.tempdir", str(scratch)):
            assert await api.read("/", limit=99) == b"old"
    assert list(scratch.iterdir()) == []


def data(content):
    return base64.b64encode(content).decode()


@pytest.mark.parametrize("before_certificate", ["bom", "new.key"])
async def test_an_inline_key_is_read_apart_from_its_certificate(client, server_tls, pki, before_certificate):
    before = codecs.BOM_UTF8 if before_certificate == "bom" else (pki / before_certificate).read_bytes()
    certificate, key = ((pki / f"old.{suffix}").read_bytes().replace(b"\n", b"\r\n") for suffix in ("crt", "key"))
    user = {"client-certificate-data": data(before + certificate), "client-key-data": data(codecs.BOM_UTF8 + key)}
    async with serving(whoami, server_tls) as port, client(f"https://127.0.0.1:{port}", user) as api:
        assert await api.read("/", limit=99) == b"old"


async def test_an_authority_in_openssls_trusted_form_and_a_scheme_in_upper_case(client, server_tls, pki):
    authority = data((pki / "middle.crt").read_bytes().replace(b" CERTIFICATE", b" TRUSTED CERTIFICATE"))
    async with (
        serving(whoami, server_tls) as port,
        client(f"HTTPS://127.0.0.1:{port}", certificate_authority_data=authority) as api,
    ):
        assert await api.read("/", limit=99) == b"Bearer t"


@pytest.mark.parametrize(("value", "verify"), [(True, False), ("true", False), (False, True), ("false", True)])
async def test_only_true_turns_verification_off(client, value, verify):
    async with client(insecure_skip_tls_verify=value) as api:
        await api.credentials.headers()
        assert api.credentials.settings.verify is verify


async def test_a_relative_path_does_not_follow_a_link_to_the_kubeconfigs_folder(tmp_path):
    (tmp_path / "real/deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/deep")
    (tmp_path / "token").write_bytes(codecs.BOM_UTF8 + b"beside-the-link\r\n")
    path = write_kubeconfig(tmp_path / "link/config", "http://127.0.0.1:1", {"tokenFile": "../token"})
    async with aclosing(Credentials(str(path), None)) as loaded:
        assert await loaded.headers() == {"Authorization": "Bearer beside-the-link"}


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"user": {"tokenFile": "hunter2"}}, "cannot read its tokenFile (No such file or directory)"),
        ({"user": {"client-key": "hunter2" * 99}}, "cannot read its client-key (File name too long)"),
        ({"user": {"client-key-data": "hunter2"}}, "its client-key-data is not base64"),
        ({"user": {"client-certificate-data": data(b"hunter2")}}, "are not a PEM certificate and its unencrypted key"),
        ({"user": {"token": "hunter2\nmore"}}, "its token is not one line of text"),
        ({"server": "me:hunter2@127.0.0.1:1"}, "its server does not start with https://"),
        ({"certificate_authority_data": "!!!!"}, "its certificate-authority holds no valid PEM certificate"),
    ],
)
async def test_an_error_names_the_field_and_not_its_value(client, settings, problem):
    async with client(**settings) as api:
        with pytest.raises(CredentialsError) as raised:
            await api.credentials.headers()
    assert problem in str(raised.value)
    assert "hunter2" not in str(raised.value)


async def test_an_authority_that_only_kubelets_need_is_reported_as_their_fault(client):
    async with client(insecure_skip_tls_verify=True, certificate_authority_data=data(b"junk")) as api:
        with pytest.raises(TrustError, match="holds no valid PEM certificate"):
            await KubeletCredentials(api, KubeletTrust()).current()


def gcp(**config):
    command = {"cmd-path": "echo", "cmd-args": """'{"credential": {"access_token": "new"}}'"""}
    return {"auth-provider": {"name": "gcp", "config": command | config}}


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"username": "me", "password": "secret"}, "Basic bWU6c2VjcmV0"),
        ({"token": "t\n", "username": "me", "password": "secret"}, "Bearer t"),
        (gcp(), "Bearer new"),
        (gcp(**{"access-token": "stored", "expiry": "2020-01-01T00:00:00Z"}), "Bearer new"),
        (gcp(**{"access-token": "stored", "expiry": "2999-01-01T00:00:00.123456789+02:00"}), "Bearer stored"),
    ],
)
async def test_each_kind_of_user_gives_its_header(client, user, header):
    async with client(user=user) as api:
        assert await api.credentials.headers() == {"Authorization": header}


@pytest.mark.parametrize("content", [None, b"", b"no certificate"])
async def test_an_unusable_authority_is_an_error_and_does_not_trust_the_systems(client, tmp_path, content):
    if content is not None:
        (tmp_path / "unusable.crt").write_bytes(content)
    async with client("https://127.0.0.1:1", certificate_authority="unusable.crt") as api:
        with pytest.raises(CredentialsError, match="cannot use the kubeconfig"):
            await api.credentials.headers()


def plugin(folder, script="", status=None, **settings):
    (folder / "reply").write_text(json.dumps({"kind": "ExecCredential", "status": status or {"token": "t"}}))
    arguments = ["-c", f"cd {folder}; echo $$ >>runs; {script}\ncat reply"]
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": arguments, **settings}}


@pytest.mark.parametrize("asks", [True, False])
async def test_a_plugin_gets_the_cluster_only_if_it_asks(client, tmp_path, pki, asks):
    user = plugin(tmp_path, 'printf %s "$KUBERNETES_EXEC_INFO" >info', provideClusterInfo=asks)
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "prod"}}]
    async with client(user=user, extensions=extensions) as api:
        await api.credentials.headers()
    authority = base64.b64encode((pki / "middle.crt").read_bytes()).decode()
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority-data": authority, "config": {"audience": "prod"}}
    assert json.loads((tmp_path / "info").read_text())["spec"] == {"interactive": False} | (
        {"cluster": cluster} if asks else {}
    )


@pytest.mark.usefixtures("always_reloading")
async def test_a_plugins_certificate_is_kept_until_it_is_rejected(client, server_tls, pki, tmp_path):
    def issuing(name):
        certificate, key = ((pki / f"{name}.{suffix}").read_text() for suffix in ("crt", "key"))
        return plugin(tmp_path, status={"clientCertificateData": certificate, "clientKeyData": key})

    async with serving(whoami, server_tls) as port, client(f"https://127.0.0.1:{port}", issuing("old")) as api:
        assert await api.read("/", limit=99) == b"old"
        issuing("new")
        assert await api.read("/", limit=99) == b"old"
        api.credentials.invalidate()
        assert await api.read("/", limit=99) == b"new"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


async def test_a_plugin_that_hangs_runs_once_for_all_callers_and_is_ended_with_its_children(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr(exec_plugin, "_TIMEOUT", 0.5)
    async with client(user=plugin(tmp_path, "sleep 30 & echo $! >child; wait")) as api:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(api.credentials.headers(), 0.01)
        errors = await asyncio.gather(*(api.credentials.headers() for _ in range(3)), return_exceptions=True)
        assert all("did not respond within 0.5 s" in str(error) for error in errors)
        (pid,) = (tmp_path / "runs").read_text().split()
        await until(lambda: not is_running(pid) and not is_running((tmp_path / "child").read_text().strip()), 5)


@pytest.mark.parametrize(
    ("script", "settings", "expected"),
    [
        ("echo session expired >&2; exit 3", {}, r"exited with code 3 \(session expired\)"),
        ("echo hunter2", {}, "printed no ExecCredential"),
        ("", {"interactiveMode": "Always"}, "needs a terminal"),
        ("", {"command": "no-such-plugin", "installHint": "Install\nthe plugin."}, "; Install the plugin$"),
    ],
)
async def test_a_failing_plugin_is_explained(client, tmp_path, script, settings, expected):
    async with client(user=plugin(tmp_path, script, **settings)) as api:
        with pytest.raises(CredentialsError, match=expected) as raised:
            await api.credentials.headers()
    assert "hunter2" not in str(raised.value)


def id_token(expiry):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': expiry}).encode()).decode().rstrip('=')}.x"


EXPIRED, VALID = id_token(1), id_token(2**33)


class Issuer:
    """Each refresh token works once."""

    def __init__(self, takes_header=True):
        self.takes_header, self.refreshes = takes_header, 0

    async def handle(self, request):
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"token_endpoint": str(request.url.with_path("/token"))})
        form = await request.post()
        has_header = request.headers.get("Authorization") == f"Basic {base64.b64encode(b'kube:s').decode()}"
        is_client = has_header if self.takes_header else form.get("client_secret") == "s"
        if not is_client or form["refresh_token"] != f"refresh-{self.refreshes}":
            return web.json_response({"error": f"invalid_grant {form['refresh_token']}"}, status=400)
        self.refreshes += 1
        return web.json_response({"id_token": VALID, "refresh_token": f"refresh-{self.refreshes}"})


def oidc_user(port, authority=None):
    config = {"client-id": "kube", "client-secret": "s", "id-token": EXPIRED, "refresh-token": "refresh-0"}
    config |= {"idp-issuer-url": f"https://127.0.0.1:{port}/"}
    config |= {"idp-certificate-authority": str(authority)} if authority else {}
    return {"auth-provider": {"name": "oidc", "config": config}}


def saved_tokens(path):
    config = yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]
    return config["id-token"], config["refresh-token"]


@pytest.mark.parametrize("takes_header", [True, False])
async def test_refreshed_oidc_tokens_are_saved_for_kubectl(client, server_tls, pki, tmp_path, takes_header):
    path, issuer = tmp_path / "config", Issuer(takes_header)
    async with serving(issuer.handle, server_tls) as port, client(user=oidc_user(port, pki / "middle.crt")) as api:
        path.symlink_to(target := path.rename(tmp_path / "target"))
        target.chmod(0o600)
        assert await api.credentials.headers() == {"Authorization": f"Bearer {VALID}"}
    assert (saved_tokens(target), target.stat().st_mode & 0o777) == ((VALID, "refresh-1"), 0o600)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["config", "target"]


@pytest.mark.usefixtures("always_reloading")
async def test_while_kubectl_holds_its_lock_the_tokens_wait_in_memory(client, server_tls, pki, tmp_path, caplog):
    (lock := tmp_path / "config.lock").touch()
    issuer = Issuer()
    async with serving(issuer.handle, server_tls) as port, client(user=oidc_user(port, pki / "middle.crt")) as api:
        await api.credentials.headers()
        assert (saved_tokens(tmp_path / "config")[0], "cannot save" in caplog.text) == (EXPIRED, True)
        lock.unlink()
        await api.credentials.headers()
    assert (saved_tokens(tmp_path / "config"), issuer.refreshes) == ((VALID, "refresh-1"), 1)


async def test_an_untrusted_issuer_gets_no_token_and_a_refusal_shows_none(client, server_tls, pki):
    issuer = Issuer()
    async with serving(issuer.handle, server_tls) as port:
        async with client(user=oidc_user(port)) as api:
            with pytest.raises(CredentialsError, match="its certificate is not trusted"):
                await api.credentials.headers()
        issuer.refreshes += 1
        async with client(user=oidc_user(port, pki / "middle.crt")) as api:
            with pytest.raises(CredentialsError, match=r"refused to refresh the token \(HTTP 400\); sign in again$"):
                await api.credentials.headers()
