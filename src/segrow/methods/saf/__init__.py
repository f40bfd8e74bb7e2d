"""SAF, which replays cut-outs of foreground classes in driving scenes, and its extensions."""
