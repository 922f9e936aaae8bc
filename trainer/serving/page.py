"""The model metadata that the chat page needs and that neither API provides."""

from typing import Any

from trainer.decoding.methods import COMPARABLE_METHODS, METHODS
from trainer.decoding.settings import GenerationConfig
from trainer.serving.servable import Servable

# A chat model's beams may loop up to `max_tokens`, and beam search shows nothing until it ends.
_MAX_COMPARED_BEAM_TOKENS = 128


def build_metadata(servable: Servable) -> dict[str, Any]:
    model = servable.model
    preprocessing = model.about.preprocessing_config
    return {
        "name": servable.name,
        "version": servable.version,
        "fingerprint": servable.fingerprint,
        "history": preprocessing.history if preprocessing else 0,
        "context_length": model.about.context_length,
        "supports_system_prompt": model.supports_system_prompt,
        "default_system_prompt": preprocessing.system if preprocessing else "",
        "card": model.card,
        "default": model.default_method,
        "methods": [
            _describe_method(servable, name)
            for name in model.methods
            if name in (*COMPARABLE_METHODS, model.default_method)
        ],
    }


def _describe_method(servable: Servable, name: str) -> dict[str, Any]:
    spec, model = METHODS[name], servable.model
    settings, defaults = (
        model.about.decoding,
        vars(GenerationConfig().apply_model_defaults(servable.generation_defaults)),
    )
    changed_fields = [field for field in spec.setting_names if settings.get(field, defaults[field]) != defaults[field]]
    # The model's `max_tokens` is omitted, because it does not depend on the method.
    changed_settings = {field: settings[field] for field in changed_fields if field != "max_tokens"}
    overrides = {}
    is_beam_search = not {"beam_width", "n_best"}.isdisjoint(spec.setting_names)
    if is_beam_search and model.about.context_length and name != model.default_method:
        overrides["max_tokens"] = min(settings["max_tokens"], _MAX_COMPARED_BEAM_TOKENS)
    changes = ", ".join(f"{field} {value:g}" for field, value in (changed_settings | overrides).items())
    return {
        "name": name,
        "explained_by": next((other for other in model.methods if METHODS[other].base_method == name), None),
        "title": spec.title or name,
        "note": f"{spec.description}, with {changes}" if changes else spec.description,
        "overrides": overrides,
        "is_seeded": spec.is_seeded,
    }
