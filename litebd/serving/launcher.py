"""TorchServe's launcher, run as a script. Its own puts the working folder first on Java's class path."""

import subprocess
from types import SimpleNamespace

from ts import model_server


def _spawn(command: list[str]) -> subprocess.Popen[bytes]:
    place = command.index("-cp") + 1
    return subprocess.Popen([*command[:place], command[place].removeprefix(".:"), *command[place + 1 :]])


if __name__ == "__main__":
    model_server.subprocess = SimpleNamespace(Popen=_spawn)
    model_server.start()
