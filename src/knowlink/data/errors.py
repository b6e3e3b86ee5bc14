"""The errors that a user can put right."""


class KnowlinkError(Exception):
    """Something is wrong with an index, a model or a request; the message says what, in one line."""


class InputError(KnowlinkError, ValueError):
    """A document, an entity or a file cannot be used. `origin` names its file and line, if it has them."""

    def __init__(self, cause: str, origin: str = "") -> None:
        super().__init__(f"{origin}: {cause}" if origin else cause)


class DamageError(KnowlinkError):
    """A file of an index is not as it was written."""

    def __init__(self, file: object, cause: str = "") -> None:
        self.finding = f"{file}: {cause}"
        message = f"{file}: this part of the index is damaged or missing: {cause}; run `knowlink check`"
        super().__init__(message if cause else file)
