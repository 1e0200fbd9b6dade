"""A private server of NVIDIA's Multi-Process Service (MPS), under which processes use the card at once."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping

from harness.processes import Failed, Skipped

CONTROL = "nvidia-cuda-mps-control"
CONTROL_TIMEOUT_S = 15


def control(env: Mapping[str, str], *flags: str, command: str = "") -> None:
    # Not a pipe, which the control daemon would inherit and hold open.
    with tempfile.TemporaryFile("w+") as output:
        done = subprocess.run(
            [CONTROL, *flags],
            input=command,
            stdout=output,
            stderr=output,
            env=env,
            text=True,
            timeout=CONTROL_TIMEOUT_S,
        )
        if done.returncode:
            output.seek(0)
            raise Failed(f"{CONTROL} ended with {done.returncode}: {output.read().strip()}")


@contextlib.contextmanager
def private_mps(env: Mapping[str, str], *flags: str) -> Iterator[dict[str, str]]:
    """Yields `env` with what makes a process a client. Other processes do not find the server.

    End every client inside the block, and let it finish its kernels first: the server waits for its
    clients, and one that is killed at work can spoil the context that they share.
    """
    if not shutil.which(CONTROL, path=env.get("PATH")):
        raise Skipped(f"needs {CONTROL}")
    with (
        tempfile.TemporaryDirectory(prefix="mps-pipes-") as pipes,
        tempfile.TemporaryDirectory(prefix="mps-logs-") as logs,
    ):
        client_env = {**env, "CUDA_MPS_PIPE_DIRECTORY": pipes, "CUDA_MPS_LOG_DIRECTORY": logs}
        control(client_env, "-d", *flags)
        try:
            yield client_env
        finally:
            control(client_env, command="quit\n")
