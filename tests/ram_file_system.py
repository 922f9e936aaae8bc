"""TensorFlow's in-memory ram:// file system as an fsspec backend: a remote directory that TensorFlow can also read."""

import fsspec
import tensorflow as tf

gfile = tf.io.gfile


class RamFileSystem(fsspec.AbstractFileSystem):
    protocol = "ram"

    def info(self, path, **_):
        key = self._strip_protocol(path)
        url = f"ram://{key}"
        if gfile.exists(url) and not gfile.isdir(url):
            return {"name": key, "size": gfile.stat(url).length, "type": "file"}
        if gfile.isdir(url) and gfile.listdir(url):  # `isdir` alone is true of any prefix of a file name.
            return {"name": key, "size": 0, "type": "directory"}
        raise FileNotFoundError(path)

    def ls(self, path, detail=True, **_):
        entries = [self.info(path)]
        if entries[0]["type"] == "directory":
            keys = [f"{path}/{name}" for name in gfile.listdir(f"ram://{path}")]
            entries = [self.info(key) for key in keys if self.exists(key)]
        return entries if detail else [entry["name"] for entry in entries]

    def cp_file(self, path1, path2, **_):
        self.pipe_file(path2, self.cat_file(path1))

    def rm_file(self, path):
        if self.isfile(path):
            gfile.remove(f"ram://{path}")

    def cat_file(self, path, start=None, end=None, **_):
        self.info(path)
        with gfile.GFile(f"ram://{path}", "rb") as file:
            return file.read()[start:end]

    def _open(self, path, mode="rb", **_):
        assert mode == "wb", "storage reads remote files through cat_file"
        gfile.makedirs(f"ram://{self._parent(path)}")
        self.rm_file(path)  # Opening an existing ram:// file does not truncate it.
        return gfile.GFile(f"ram://{path}", mode)
