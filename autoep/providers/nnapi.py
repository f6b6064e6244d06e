"""Android's accelerators."""

import attrs

from autoep.providers.base import Provider


@attrs.frozen(kw_only=True)
class Nnapi(Provider):
    """The NNAPI provider. It has no options in Python: ORT's binding always passes the flags 0, which keep fp32."""

    kind = "nnapi"
