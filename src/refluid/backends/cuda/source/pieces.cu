// Joining matrices side by side, or taking one apart. Each row of the grid has one piece.

struct Piece { T* data; Index start, width; };
struct Pieces { Piece of[PIECES]; };

KERNEL move_pieces(Pieces pieces, Index rows, Index width, Index joins, T* whole) {
  const Piece piece = pieces.of[blockIdx.y];
  FOR_EACH(i, rows * piece.width) {
    T& place = whole[i / piece.width * width + piece.start + i % piece.width];
    if (joins) place = piece.data[i];
    else piece.data[i] = place;
  }
}
