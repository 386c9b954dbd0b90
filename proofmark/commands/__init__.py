"""The commands, by subject. Heavy libraries load only once a command has valid input."""
