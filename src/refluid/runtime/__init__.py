"""Running things: a program becomes a graph, the graph is improved, and its steps are bound."""
