"""A real nginx that ends TLS, and lets through only those whom a small sign-on knows."""

import grp
import os
import pwd
import re
import secrets
import shutil
import socket
import ssl
import threading
from contextlib import contextmanager
from functools import cache
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from string import Template
from urllib.parse import parse_qs

import trustme

from counterfoil.devserver.command import HOST, free_port
from tests.support import conda
from tests.support.processes import Server, Tethered
from tests.support.serving import ROOT

_CONFIGURATION = Template("""
$user
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    $scratch
    server {
        listen $address ssl;
        ssl_certificate server.pem;
        ssl_certificate_key server.pem;
        $locations
    }
}
""")


@cache
def nginx_program():
    return shutil.which("nginx") or conda.installed("nginx", ">=1.22") / "nginx"


class SignOn(BaseHTTPRequestHandler):
    """It believes whoever gives a name. Clearing its server's `sessions` ends them all."""

    def do_GET(self):
        cookie = SimpleCookie(self.headers["cookie"]).get("sign_on")
        if self.path != "/sign-on/check":
            form = '<h1>Sign on</h1><form method="post"><input name="name" aria-label="Name"></form>'
            self._answer(200, {"content-type": "text/html"}, form)
        elif name := cookie and self.server.sessions.get(cookie.value):
            self._answer(200, {"x-email": name})
        else:
            self._answer(401, {})

    def do_POST(self):
        [name] = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())["name"]
        self.server.sessions[session := secrets.token_hex()] = name
        cookie = f"sign_on={session}; Path=/; Secure; HttpOnly"
        self._answer(303, {"set-cookie": cookie, "location": self.path.partition("?next=")[2] or "/"})

    def log_message(self, *_):
        pass

    def _answer(self, status, headers, body=""):
        self.send_response(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


class Nginx(Server):
    """It passes requests on to `service_port`, where the caller is to listen."""

    def __init__(self, folder, secret, sign_on):
        self.sessions = sign_on.sessions
        self.trust = ssl.create_default_context()
        self._folder, self._secret, self._sign_on = folder, secret, sign_on
        authority = trustme.CA()
        authority.configure_trust(self.trust)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")

    @property
    def url(self):
        return f"https://{HOST}:{self.port}"

    def stop(self):
        self.kill()

    def _choose_ports(self):
        super()._choose_ports()
        self.service_port = free_port(other_than=self.port)

    def _launch(self):
        # The account and the folders that it was built with may not be on this machine.
        account = f"user {pwd.getpwuid(0).pw_name} {grp.getgrgid(0).gr_name};" if os.geteuid() == 0 else ""
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (file := self._folder / "nginx.conf").write_text(
            _CONFIGURATION.safe_substitute(
                user=account,
                scratch=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
                address=f"{HOST}:{self.port}",
                locations=self._documented(),
            )
        )
        command = [nginx_program(), "-p", self._folder, "-c", file, "-e", "stderr"]
        return Tethered(command, log=self._folder / "nginx.log")

    def _documented(self):
        [locations] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs" / "serve.md").read_text(), re.DOTALL)
        locations = locations.replace("127.0.0.1:8400", f"{HOST}:{self.service_port}")
        return locations.replace("SIGN_ON", f"{HOST}:{self._sign_on.server_port}").replace(
            "YOUR_SECRET", self._secret
        )

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


@contextmanager
def signing_on_proxy(folder, secret):
    with ThreadingHTTPServer((HOST, 0), SignOn) as sign_on:
        sign_on.sessions = {}
        threading.Thread(target=sign_on.serve_forever, args=[0.05], daemon=True).start()
        try:
            with Nginx(folder, secret, sign_on) as proxy:
                yield proxy
        finally:
            sign_on.shutdown()
