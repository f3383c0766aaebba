"""Where each file of the named data sets is published, and its SHA-256."""

from dataclasses import dataclass

from ol_jax.data import nhanes_book

MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist"
UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
CDC = "https://wwwn.cdc.gov/Nchs/Data/Nhanes/Public"


@dataclass(frozen=True)
class Address:
    url: str
    checksums: tuple[str, ...] = ()
    """Any one of them will do. With none, whoever reads the file checks its content."""
    signature: bytes = b""
    """How the file starts. A host may answer with an error page and call it a success."""


_MNIST = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
_THYROID = {
    "ann-train.data": "3da53a156bda36cb0c97e9f4b6b111c9226c54c4aa00230de5604b787c47e3a6",
    "ann-test.data": "c649ea19416e78c7996cfaaa2a9e281cb597d4b075aaa68c494fc3e4ee3aa30b",
}
_THYROID_PRICES = {
    "ann-thyroid.expense": "a0b3ab6a3b5743952f2bc061d3909edc9dacbd8c6b2c286261f094c70665ceac",
    "ann-thyroid.group": "97b709a689cf3818c91df2eafe95552ad257f142a931524e18ac44cfabfc959a",
    "ann-thyroid.delay": "1e4594e53f9c42797f3f6e5818fe7f13b31bee808ea14fa6df96b382a840871f",
}
_HEART = {
    "processed.cleveland.data": "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8",
}
_HEART_PRICES = {
    "heart-disease.expense": "1a760067be382086895a6fe3bc6a4c1f532d5f06b4c201c6654fce28af73dafe",
    "heart-disease.group": "5304099521b34ba089857a8e1550221fc32f16d537cae080848a6a958aa37770",
    "heart-disease.delay": "3ab763060ee82642a50043f21cd6f2b5a6af1ad27b879de6737447b4da415811",
}
_SPAMBASE = {
    "spambase.names": "df418fab7923f929237b81efa0987ddfaf2d68cf61291243625aadc684d5ab6a",
}
_SPAMBASE_DATA = (
    "b1ef93de71f97714d3d7d4f58fc9f718da7bbc8ac8a150eff2778616a8097b12",
    "ebec58cfca94ea61c77df632314acae15bad410f4769d38b1a66cb41050e3431",  # With Unix line ends.
)
_ABALONE = (
    "de37cdcdcaaa50c309d514f248f7c2302a5f1f88c168905eba23fe2fbc78449f",
    "eb2de13be807e9bb9ec4128b9c89b98ab23d7739121cfd17b7dde69b46ba7bf6",  # With no last line end.
)
_NHANES = {
    "BMX_H": "fd5e9fc6e6aab0a4aee6e699f51497bbc9b62101f7f43aee924c473e38fd9442",
    "BPX_H": "b6641efc30ac9b9de328dfbf4110d0d120439aadca2c2bc89f2e77310d1a0c8e",
    "DEMO_H": "f8f0cbb3085a323d4cde22349b164878fea1e64dbc404e65b5815c7816b547d7",
    "GLU_H": "8aa3a41a8135eea6ad761bf7711ec18b29698d76aca3ae8fe487ef89ec9631da",
}


def _folder(folder: str, url: str, checksums: dict[str, str]) -> dict[str, Address]:
    return {f"{folder}/{name}": Address(f"{url}/{name}", (sha256,)) for name, sha256 in checksums.items()}


ADDRESSES = {
    **_folder("mnist", MNIST, _MNIST),
    **_folder("thyroid", f"{UCI}/thyroid-disease", _THYROID),
    **_folder("thyroid", f"{UCI}/thyroid-disease/costs", _THYROID_PRICES),
    **_folder("heart", f"{UCI}/heart-disease", _HEART),
    **_folder("heart", f"{UCI}/heart-disease/costs", _HEART_PRICES),
    **_folder("spambase", f"{UCI}/spambase", _SPAMBASE),
    "abalone/abalone.data": Address(f"{UCI}/abalone/abalone.data", _ABALONE),
    "spambase/spambase.data": Address(f"{UCI}/spambase/spambase.data", _SPAMBASE_DATA),
    **{
        nhanes_book.xpt_path(stem): Address(
            f"{CDC}/{nhanes_book.first_year(cycle)}/DataFiles/{stem}.xpt",
            (_NHANES[stem],) if stem in _NHANES else (),
            signature=b"HEADER RECORD",
        )
        for cycle in nhanes_book.CYCLES
        for stem in nhanes_book.files_of(cycle)
    },
}
"""By path under the data folder."""

if __name__ == "__main__":
    for file, address in ADDRESSES.items():
        print(file, address.url)
