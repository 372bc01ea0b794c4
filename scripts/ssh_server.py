"""An SSH server for the tests, in front of OpenSSH's sftp-server: ssh_server.py PORT KEYS COMMAND...

OpenSSH's own sshd lets only the machine's accounts in. This one has a user of its own, `etl`.
"""

import asyncio
import sys

import asyncssh

port, keys, *program = sys.argv[1:]


class Session(asyncssh.SSHServerProcess):  # type: ignore[misc]
    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def session_started(self) -> None:
        self.channel.get_connection().create_task(self.serve())

    async def serve(self) -> None:
        pipe = asyncio.subprocess.PIPE
        server = await asyncio.create_subprocess_exec(*program, stdin=pipe, stdout=pipe)
        assert server.stdin and server.stdout
        source, sink = server.stdout, server.stdin

        async def answer() -> None:
            while data := await source.read(1 << 16):
                self.channel.write(data)

        answering = asyncio.create_task(answer())
        try:
            while data := await asyncssh.SSHReader(self, self.channel).read(1 << 16):
                sink.write(data)
        finally:
            sink.close()
            answering.cancel()


class Server(asyncssh.SSHServer):  # type: ignore[misc]
    def password_auth_supported(self) -> bool:
        return True

    def validate_password(self, username: str, password: str) -> bool:
        return (username, password) == ("etl", "p@ss")

    def session_requested(self) -> Session:
        return Session(None, None, 3, False)


async def main() -> None:
    settings = {"server_host_keys": [f"{keys}/host"], "authorized_client_keys": f"{keys}/user.pub", "encoding": None}
    await asyncssh.create_server(Server, "127.0.0.1", int(port), **settings)
    await asyncio.Event().wait()


asyncio.run(main())
