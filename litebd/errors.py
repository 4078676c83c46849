"""The errors that a user can act on."""


class LiteBDError(ValueError):
    """A mistake in the user's input; the message names the cause and the fix."""


class ImageError(LiteBDError):
    """Bytes that are not a usable image, with the HTTP status that fits."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class DefenseError(RuntimeError):
    """The classifier or the upscaler gave no usable output, so there is no safe answer."""
