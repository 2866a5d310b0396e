"""From starting meshes to every structure's mask and final mesh."""
