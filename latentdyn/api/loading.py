"""`load`: a model file back to its estimator."""

from typing import Any

import latentdyn
from latentdyn.errors import LatentdynError, ModelFileError
from latentdyn.io.atomic import PathLike
from latentdyn.storage import container, migrations

ESTIMATORS = ("LatentODE", "LatentSDE", "SeriesClassifier", "ODENetClassifier", "CNF")


def load(path: PathLike, *, device: str = "cpu", **parts: Any) -> Any:
    """Open a model that `save` wrote. No code in the file is run, because it holds none.

    Args:
        path: The model file.
        device: Where to put the model, whatever device it was fitted on.
        **parts: Your own parts, if the model was fitted with any: `dynamics=`, `encoder=`, `decoder=`
            or `field=`. Their fitted weights come from the file.

    Raises:
        ModelFileError: If the file is truncated, foreign or from a newer release.
    """
    document, tensors = container.read(path)
    if "checkpoint" in document:
        raise ModelFileError(f"{path} is a checkpoint, not a model; run the same fit again to finish it")
    if document.get("estimator") not in ESTIMATORS:
        raise ModelFileError(f"{path} holds an estimator that this release lacks; upgrade latentdyn")
    try:
        migrations.migrate(document, tensors)
        return getattr(latentdyn, document["estimator"])._from_file(document, tensors, device, parts)
    except ModelFileError as error:
        raise ModelFileError(f"{path}: {error}") from error
    except LatentdynError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RuntimeError, OverflowError) as error:
        raise container.damaged(path, repr(error)) from error
