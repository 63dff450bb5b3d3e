/* The kernel's peer: the one-row loop, one dungeon after another. */
#include <stdint.h>

void solve(const int16_t *cells, const int64_t *starts, const int64_t *rows, const int64_t *cols,
           int64_t count, int32_t *need, int64_t *answers) {
    for (int64_t d = 0; d < count; d++) {
        const int64_t width = cols[d];
        for (int64_t j = 0; j < width; j++) need[j] = INT32_MAX;
        need[width - 1] = 1;
        for (int64_t i = rows[d] - 1; i >= 0; i--) {
            const int16_t *line = cells + starts[d] + i * width;
            int32_t right = INT32_MAX;
            for (int64_t j = width - 1; j >= 0; j--) {
                int32_t entering = (need[j] < right ? need[j] : right) - line[j];
                need[j] = right = entering > 1 ? entering : 1;
            }
        }
        answers[d] = need[0];
    }
}
