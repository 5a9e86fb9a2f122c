"""One line that guards every tool of an agent. Each framework has a module here, which imports that framework."""
