"""Tables, images, meshes and markups, in and out."""
