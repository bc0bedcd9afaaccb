// Matrix transpose through a padded tile in local memory.
#define TILE 16

kernel __attribute__((reqd_work_group_size(TILE, TILE, 1))) void
transpose(global const float *in, global float *out, uint rows, uint columns) {
  local float tile[TILE][TILE + 1];
  const uint x = get_local_id(0), y = get_local_id(1);
  const uint left = get_group_id(0) * TILE, top = get_group_id(1) * TILE;
  if (top + y < rows && left + x < columns) tile[y][x] = in[(top + y) * columns + left + x];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (left + y < columns && top + x < rows) out[(left + y) * rows + top + x] = tile[x][y];
}
