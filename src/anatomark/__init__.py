"""Learn 3D landmarks and corresponding meshes from tens of annotated scans."""
