"""A router as a JSON file. Arrays are little-endian, compressed with zlib and written in Base64."""

from __future__ import annotations

import base64
import math
import os
import zlib
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from rolecast.core.errors import ConfigError
from rolecast.core.roles import Role, Tested
from rolecast.identity.portable import restore
from rolecast.inputs.text import decode, read_bytes
from rolecast.report.files import replacing
from rolecast.route.features import BUCKETS, Embed, Encoder, Familiar, Predictor, Topics, check_embed
from rolecast.route.router import Gain, Policy, Router

_MOST_BYTES = 64 * 2**20
_REAL, _HALF, _WORD = "<f8", "<f2", "<u4"


class _Part(BaseModel, allow_inf_nan=False):
    pass


class _Candidate(_Part):
    label: str
    value: Any
    kind: Literal["choice", "list", "tuple"] | None = None


class _Model(_Part):
    price: float
    embedded: int = Field(ge=0)  # the length of an embedding
    costs_usd: list[float]
    intercept: list[float]
    centre: str
    scale: str
    idf: str
    topic_centre: list[float]
    topic_axes: str
    weights: str


class _File(_Part):
    rolecast_router: Literal[1]  # changes with anything that `features` does to a text
    gain: Gain | None
    score: float
    cost_usd: float
    search_id: str
    spent_usd: float
    warnings: tuple[str, ...]
    combinations: list[dict[str, _Candidate]]
    roles: dict[str, dict[str, Any]]
    tested: dict[str, dict[str, Any]] = {}
    fixed: int = Field(ge=0)
    shares: tuple[Annotated[float, Field(ge=0)], ...]
    tags: dict[str, list[str]]
    least_known: float
    words: str
    template: str
    model: _Model | None


def write_router(router: Router, path: str | os.PathLike[str]) -> None:
    """See `Router.save`."""
    policy = router._policy
    model = None
    if predictor := policy.predictor:
        encoder = predictor.encoder
        model = _Model(
            price=policy.price,
            embedded=encoder.embedded,
            costs_usd=predictor.costs_usd.tolist(),
            intercept=predictor.intercept.tolist(),
            centre=_packed(encoder.centre, _REAL),
            scale=_packed(encoder.scale, _REAL),
            idf=_packed(encoder.idf, _REAL),
            topic_centre=predictor.topics.centre.tolist(),
            topic_axes=_packed(predictor.topics.axes, _HALF),
            weights=_packed(predictor.weights, _REAL),
        )
    file = _File(
        rolecast_router=1,
        gain=router.gain,
        score=router.score,
        cost_usd=router.cost_usd,
        search_id=router.search_id,
        spent_usd=router.spent_usd,
        warnings=router.warnings,
        combinations=[
            {role: _Candidate.model_validate({"label": label, **portable[role]}) for role, label in labels.items()}
            for labels, portable in zip(router.combinations, router._portable, strict=True)
        ],
        roles={name: rule.to_dict() for name, rule in router._roles.items()},
        tested={name: record.to_dict() for name, record in router._tested.items()},
        fixed=policy.fixed,
        shares=policy.shares,
        tags=dict(policy.familiar.tags),
        least_known=policy.familiar.least,
        words=_packed(policy.familiar.words, _WORD),
        template=_packed(policy.familiar.template, _WORD),
        model=model,
    )
    with replacing(path) as stream:
        stream.write(file.model_dump_json(indent=1, exclude_defaults=True) + "\n")


def load_router(path: str | os.PathLike[str], *, embed: Embed | None = None) -> Router:
    """Read what `router.save` wrote. It needs no store, no Engine and no extra, and runs nothing from the file.

    A router that was fitted with `embed` needs the same function here. Raises a `ConfigError` if that is missing, or
    if the file is no router or is damaged.
    """
    path = Path(path).expanduser()
    check_embed(embed)
    text = decode(read_bytes(path, _MOST_BYTES), path)
    try:
        router = _router(_File.model_validate_json(text), embed)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["loc"] == ("rolecast_router",) and fault["type"] != "missing":
            raise ConfigError(f"{path} is a router in a format that this release cannot read. Upgrade.") from None
        cause = " ".join([".".join(map(str, fault["loc"])), fault["msg"]]).strip()
        raise ConfigError(f"{path} is not a router as router.save writes one ({cause}).") from None
    except (ValueError, TypeError, zlib.error) as error:
        raise ConfigError(f"{path} is a damaged router ({error}). Save it again.") from None
    if router._policy.embeds and not embed:
        raise ConfigError(f"{path} was fitted on embeddings. Pass the same function, as load_router(path, embed=...).")
    return router


def _router(file: _File, embed: Embed | None) -> Router:
    count = len(file.combinations)
    words, template = (_unpacked(text, _WORD, -1).astype(np.int64) for text in (file.words, file.template))
    familiar = Familiar(words, template, file.least_known, file.tags)
    if len(file.shares) != count or not math.isclose(sum(file.shares), 1):
        raise ValueError("shares must have an entry for each combination, and add up to 1")
    if file.fixed >= count:
        raise ValueError("fixed is none of the combinations")
    policy = Policy(file.fixed, familiar, file.shares)
    if model := file.model:
        measures = Encoder.measures(file.tags, model.embedded)
        centre, scale = _unpacked(model.centre, _REAL, measures), _unpacked(model.scale, _REAL, measures)
        topics = len(model.topic_centre)
        predictor = Predictor(
            Encoder(_unpacked(model.idf, _REAL, BUCKETS), file.tags, centre, scale),
            Topics(_unpacked(model.topic_axes, _HALF, BUCKETS, topics), np.array(model.topic_centre)),
            _unpacked(model.weights, _REAL, BUCKETS + measures + topics, 2 * count),
            np.reshape(model.intercept, 2 * count),
            np.reshape(model.costs_usd, count),
        )
        policy = Policy(file.fixed, familiar, file.shares, predictor, model.price)
    portable: list[dict[str, Any]] = [
        {role: each.model_dump(exclude={"label"}, exclude_defaults=True) for role, each in models.items()}
        for models in file.combinations
    ]
    return Router(
        combinations=tuple({role: each.label for role, each in models.items()} for models in file.combinations),
        gain=file.gain,
        score=file.score,
        cost_usd=file.cost_usd,
        search_id=file.search_id,
        spent_usd=file.spent_usd,
        warnings=file.warnings,
        _policy=policy,
        _candidates=[{role: restore(each) for role, each in models.items()} for models in portable],
        _portable=portable,
        _roles={name: Role.from_dict(rule) for name, rule in file.roles.items()},
        _tested={name: Tested.from_dict(record) for name, record in file.tested.items()},
        _embed=embed,
        _write_file=write_router,
    )


def _packed(array: NDArray[Any], kind: str) -> str:
    return base64.b64encode(zlib.compress(array.astype(kind).tobytes())).decode()


def _unpacked(text: str, kind: str, *shape: int) -> NDArray[Any]:
    inflater = zlib.decompressobj()
    data = inflater.decompress(base64.b64decode(text), _MOST_BYTES)
    if not inflater.eof:
        raise ValueError("an array is cut short, or too large")
    return np.frombuffer(data, kind).reshape(shape)
