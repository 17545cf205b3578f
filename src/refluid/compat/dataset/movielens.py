"""MovieLens 1M.

A sample is the list: user id, gender, age group, job, film id, category ids, title word ids and
`[score]`, where one to five stars score from -3 to 5.
"""

import re
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from refluid.compat.dataset import common
from refluid.compat.dataset._text import numbered
from refluid.fluid.background import Reader

__all__ = [
    "age_table",
    "get_movie_title_dict",
    "max_job_id",
    "max_movie_id",
    "max_user_id",
    "movie_categories",
    "movie_info",
    "test",
    "train",
    "user_info",
]

URL = "https://dataset.bj.bcebos.com/movielens%2Fml-1m.zip"
MD5 = "c4d9eecfca2ab87c1945afe126590906"

age_table = [1, 18, 25, 35, 45, 50, 56]

# Dicts, once the first use has loaded them.
MOVIE_INFO: Any = None
USER_INFO: Any = None
MOVIE_TITLE_DICT: Any = None
CATEGORIES_DICT: Any = None


class MovieInfo:
    """A film."""

    def __init__(self, index: int | str, categories: list[str], title: str) -> None:
        self.index, self.categories, self.title = int(index), categories, title

    def value(self) -> list[Any]:
        """Its id, its categories' ids and its title's word ids."""
        categories = [CATEGORIES_DICT[name] for name in self.categories]
        return [self.index, categories, [MOVIE_TITLE_DICT[w] for w in self.title.lower().split()]]

    def __repr__(self) -> str:
        return f"<MovieInfo id({self.index}), title({self.title}), categories({self.categories})>"


class UserInfo:
    """A viewer. The attribute `age` is an index into `age_table`."""

    def __init__(self, index: int | str, gender: str, age: int | str, job_id: int | str) -> None:
        self.index, self.is_male = int(index), gender == "M"
        self.age, self.job_id = age_table.index(int(age)), int(job_id)

    def value(self) -> list[int]:
        """The id, 0 for a man or 1 for a woman, the age group and the job."""
        return [self.index, int(not self.is_male), self.age, self.job_id]

    def __repr__(self) -> str:
        gender, age = "M" if self.is_male else "F", age_table[self.age]
        return f"<UserInfo id({self.index}), gender({gender}), age({age}), job({self.job_id})>"


def train(*, rand_seed: int = 0, test_ratio: float = 0.1, is_test: bool = False) -> Reader:
    """A reader of the ratings that a seeded draw leaves out of the test set.

    As in Fluid, each pass seeds NumPy's global generator, and draws from it once per rating.
    """

    def reader() -> Iterator[list[Any]]:
        archive = _load_tables()
        np.random.seed(rand_seed)
        for user, movie, stars, _ in _records(archive, "ratings"):
            if (np.random.random() < test_ratio) == is_test:
                features = USER_INFO[int(user)].value() + MOVIE_INFO[int(movie)].value()
                yield [*features, [float(stars) * 2 - 5]]

    return reader


def test(*, rand_seed: int = 0, test_ratio: float = 0.1, is_test: bool = True) -> Reader:
    """A reader of the ratings that `train` leaves out."""
    return train(rand_seed=rand_seed, test_ratio=test_ratio, is_test=is_test)


def movie_info() -> dict[int, MovieInfo]:
    """The films, by id."""
    _load_tables()
    return MOVIE_INFO


def user_info() -> dict[int, UserInfo]:
    """The viewers, by id."""
    _load_tables()
    return USER_INFO


def get_movie_title_dict() -> dict[str, int]:
    """The ids of the titles' words, in lower case and in alphabetical order."""
    _load_tables()
    return MOVIE_TITLE_DICT


def movie_categories() -> dict[str, int]:
    """The ids of the categories, in alphabetical order."""
    _load_tables()
    return CATEGORIES_DICT


def max_movie_id() -> int:
    """The largest id of a film."""
    return max(movie_info())


def max_user_id() -> int:
    """The largest id of a viewer."""
    return max(user_info())


def max_job_id() -> int:
    """The largest id of a job."""
    return max(user.job_id for user in user_info().values())


def fetch() -> None:
    """Fill the cache."""
    common.download(URL, "movielens", MD5)


def unittest() -> None:
    """Read both sets, and print the index of the last sample of each."""
    print(*(sum(1 for _ in reader()) - 1 for reader in (train(), test())))


def _load_tables() -> str:
    """Fill the module's dicts, once, and return the archive's path."""
    global MOVIE_INFO, USER_INFO, MOVIE_TITLE_DICT, CATEGORIES_DICT
    archive = common.download(URL, "movielens", MD5)
    if MOVIE_INFO is None:
        movies = [
            MovieInfo(index, categories.split("|"), re.sub(r"\(\d+\)$", "", title_and_year))
            for index, title_and_year, categories in _records(archive, "movies")
        ]
        words = {word for movie in movies for word in movie.title.lower().split()}
        MOVIE_TITLE_DICT = numbered(sorted(words))
        CATEGORIES_DICT = numbered(sorted({name for movie in movies for name in movie.categories}))
        USER_INFO = {int(fields[0]): UserInfo(*fields[:4]) for fields in _records(archive, "users")}
        MOVIE_INFO = {movie.index: movie for movie in movies}  # last: it marks all four as loaded
    return archive


def _records(path: str, table: str) -> Iterator[list[str]]:
    with zipfile.ZipFile(path) as archive, archive.open(f"ml-1m/{table}.dat") as file:
        yield from (line.decode("latin1").strip().split("::") for line in file if line.strip())
