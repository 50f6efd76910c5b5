"""From a file to a Plan: schema, discovery, other tools' formats, variables, policy."""
