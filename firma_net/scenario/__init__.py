"""YAML in, one frozen `Scenario` out."""
