"""The trusted second opinion."""
