"""What is wrong with a config."""


class ConfigError(Exception):
    """The user's mistake. Its text is the whole message, and holds no secret."""
