"""`ol-jax serve`"""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from ol_jax.cli import options
from ol_jax.cli.options import flag
from ol_jax.errors import InputError

PACKAGES = "fastapi", "uvicorn", "prometheus_client"


def serve(
    run: options.Run,
    policy: options.PolicyFlags,
    limits: options.SampleLimits,
    host: Annotated[str, flag("The address. Any but the loopback needs a token.", "H")] = "127.0.0.1",
    port: Annotated[int, flag("The port, or 0 for any that is free.", "P", min=0, max=65535)] = 8000,
    token_file: Annotated[Path | None, flag("Holds the token. Default: $OL_JAX_TOKEN.", "FILE")] = None,
) -> None:
    """Answer over HTTP what each sample should buy next. The limits are defaults for the requests."""
    from ol_jax.serve.access import token_for

    token = token_for(host, token_file)
    if lacking := [name for name in PACKAGES if find_spec(name) is None]:
        raise InputError(
            f"Serving needs the package {lacking[0]}. Install the `serve` extra: `pip install "
            "'ol-jax[serve]'`."
        )

    from ol_jax.serve import server
    from ol_jax.serve.app import make_app
    from ol_jax.serve.logs import warnings_withheld

    folder = options.open_run(run, policy.method)
    model = policy.load(folder)
    with warnings_withheld():
        server.run(make_app(model, limits, folder.point, token), host, port)
