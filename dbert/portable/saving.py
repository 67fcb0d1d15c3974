"""Whatever saves a config or a processor, such as `Trainer`, also saves the code that loads it."""

import os
from pathlib import Path
from typing import Any, ClassVar

from dbert.portable.bundle import portable_code

CODE_NAME = "modeling_dialogbert.py"


class SavedWithCode:
    auto_classes: ClassVar[dict[str, str]]  # what each `Auto` class of transformers loads

    def save_pretrained(self, save_directory: str | os.PathLike[str], *arguments: Any, **options: Any) -> Any:
        file = Path(save_directory, CODE_NAME)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(portable_code(), "utf-8")
        self.auto_map = {auto: f"{file.stem}.{own}" for auto, own in self.auto_classes.items()}
        return super().save_pretrained(save_directory, *arguments, **options)  # type: ignore[misc]
