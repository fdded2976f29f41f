/* Legal places for an ECP5's cells, and simulated annealing among them. The names are those of netlist.py. */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>

enum { LUT, FLIP_FLOP, MULTIPLIER, BLOCK_RAM, FIXED };
#define SLOTS 8
#define NONE (-1)
#define LONGEST 128 /* slots that one move may exchange for as many others */

typedef struct {
    int16_t x, y;
} Tile;

/* annealing.py lists these fields in the same order. Each has 64 bits. */
typedef struct {
    const int32_t *layer, *offset, *tile_class, *slice_class; /* [cell] */
    const int32_t *length, *pitch, *members;                  /* [cell]: of its unit */
    const int32_t *starts, *pin_cell;
    const int32_t *net_starts, *cell_nets; /* each cell's nets, as `starts` and `pin_cell` give each net's cells */
    const float *net_weights, *pulls;
    const float *delays; /* [tiles apart] */
    const float *prices; /* [tile]: of a pin there */
    const uint8_t *usable; /* [layer][tile] */
    int32_t *slot;         /* [cell] */
    int32_t *owner;        /* [slot][layer] */
    Tile *tile;            /* [cell] */
    float *costs;          /* [net] */
    int64_t *marks;        /* [net]: the last move that touched it */
    int32_t *touched;      /* [net] */
    float *new_costs;      /* beside `touched` */
    int64_t nets, columns, rows, moves;
    uint64_t random;
} Placement;

#define OWNER(at, layer) (p->owner[(at) * FIXED + (layer)])

/* By a linear congruence, with Knuth's constants. */
static int32_t below(Placement *p, int32_t count)
{
    p->random = p->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int32_t)((p->random >> 32) * (uint32_t)count >> 32);
}

static void put(Placement *p, int32_t cell, int32_t slot)
{
    const int32_t columns = (int32_t)p->columns;
    OWNER(slot, p->layer[cell]) = cell, p->slot[cell] = slot;
    p->tile[cell] = (Tile){(int16_t)(slot / SLOTS % columns), (int16_t)(slot / SLOTS / columns)};
}

static int has_room(const Placement *p, int layer, int32_t first, int32_t length)
{
    const int64_t tiles = p->rows * p->columns;
    if (first < 0 || first + length > tiles * SLOTS)
        return 0;
    int usable = 1;
    for (int32_t tile = first / SLOTS; tile <= (first + length - 1) / SLOTS; tile++)
        usable &= p->usable[layer * tiles + tile];
    return usable;
}

/* Whether the flip-flops of a slot's tile can share their clock and reset, and those of each slice their enable. */
static int is_legal(const Placement *p, int32_t slot)
{
    int32_t tile_class = 0;
    for (int32_t at = slot - slot % SLOTS, end = at + SLOTS; at < end; at++) {
        const int32_t cell = OWNER(at, FLIP_FLOP), other = OWNER(at ^ 1, FLIP_FLOP);
        if (cell == NONE)
            continue;
        if ((other != NONE && p->slice_class[cell] != p->slice_class[other]) ||
            (tile_class && p->tile_class[cell] && p->tile_class[cell] != tile_class))
            return 0;
        tile_class = tile_class ? tile_class : p->tile_class[cell];
    }
    return 1;
}

static int try_to_seat(Placement *p, const int32_t *cells, int32_t first)
{
    const int32_t count = p->members[*cells];
    int fits = first % p->pitch[*cells] == 0 && has_room(p, p->layer[*cells], first, p->length[*cells]);
    for (int32_t k = 0; k < count && fits; k++)
        fits = OWNER(first + p->offset[cells[k]], p->layer[cells[k]]) == NONE;
    if (!fits)
        return 0;
    for (int32_t k = 0; k < count; k++)
        put(p, cells[k], first + p->offset[cells[k]]);
    for (int32_t k = 0; k < count; k++)
        fits &= is_legal(p, p->slot[cells[k]]);
    for (int32_t k = 0; k < count && !fits; k++)
        OWNER(p->slot[cells[k]], p->layer[cells[k]]) = NONE;
    return fits;
}

/* Give each unit the nearest legal place to the `tile` of its first cell. `cells` lists them unit after unit.
   Returns whether all found one. */
int legalise(Placement *p, const int32_t *cells, int32_t count)
{
    for (const int32_t *end = cells + count; cells < end; cells += p->members[*cells]) {
        const Tile wish = p->tile[*cells];
        int seated = 0;
        for (int32_t ring = 0; !seated; ring++) {
            if (ring > p->rows + p->columns)
                return 0;
            for (int32_t k = 0, turn = below(p, 4 * ring + 2); k < 4 * ring + 2 && !seated; k++) {
                const int32_t way = (k + turn) % (4 * ring + 2), dx = way / 2 - ring;
                const int32_t x = wish.x + dx, y = wish.y + (way % 2 ? 1 : -1) * (ring - abs(dx));
                for (int32_t z = 0; z < SLOTS && x >= 0 && x < p->columns && !seated; z++)
                    seated = try_to_seat(p, cells, (int32_t)(y * p->columns + x) * SLOTS + z);
            }
        }
    }
    return 1;
}

static float cost_of(const Placement *p, int32_t net)
{
    const Tile from = p->tile[p->pin_cell[p->starts[net]]];
    int left = from.x, right = from.x, top = from.y, bottom = from.y;
    float delay = 0;
    for (int32_t pin = p->starts[net] + 1; pin < p->starts[net + 1]; pin++) {
        const Tile to = p->tile[p->pin_cell[pin]];
        left = to.x < left ? to.x : left, right = to.x > right ? to.x : right;
        top = to.y < top ? to.y : top, bottom = to.y > bottom ? to.y : bottom;
        delay += p->pulls[pin] * p->delays[abs(to.x - from.x) + abs(to.y - from.y)];
    }
    const int length = right - left + bottom - top;
    /* To leave a tile at all takes wires. */
    return p->net_weights[net] * (float)(length + (length > 0)) + delay;
}

typedef struct {
    int32_t count, cells[4 * LONGEST], from[4 * LONGEST], to[4 * LONGEST];
} Move;

/* Add the cells of a run of slots. Returns whether their units can stand so far from where they are. */
static int shift(const Placement *p, Move *move, int32_t first, int32_t length, int32_t by)
{
    for (int32_t at = first; at < first + length; at++)
        for (int layer = LUT; layer <= FLIP_FLOP; layer++) {
            const int32_t cell = OWNER(at, layer);
            if (cell == NONE)
                continue;
            if (by % p->pitch[cell])
                return 0;
            move->cells[move->count] = cell, move->from[move->count] = at, move->to[move->count++] = at + by;
        }
    return 1;
}

/* How many slots of a unit lie before this one, and after it. */
static int32_t before(const Placement *p, int32_t at) { return OWNER(at, LUT) == NONE ? 0 : p->offset[OWNER(at, LUT)]; }
static int32_t after(const Placement *p, int32_t at)
{
    return OWNER(at, LUT) == NONE ? 0 : p->length[OWNER(at, LUT)] - 1 - p->offset[OWNER(at, LUT)];
}

/* Exchange two runs of slots, made longer until neither cuts a unit. If they overlap, one slides past the other. */
static int exchange(const Placement *p, Move *move, int32_t a, int32_t b, int32_t length)
{
    if (!has_room(p, LUT, b, length))
        return 0;
    if (abs(b - a) < length) {
        const int32_t passed = b > a ? b - a + after(p, b + length - 1) : a - b + before(p, b);
        return length + passed <= LONGEST && shift(p, move, a, length, b > a ? passed : -passed) &&
            shift(p, move, b > a ? a + length : a - passed, passed, b > a ? -length : length);
    }
    const int32_t most = length < SLOTS ? length + 4 : 2 * length < LONGEST ? 2 * length : LONGEST;
    for (;;) {
        const int32_t back = before(p, a) > before(p, b) ? before(p, a) : before(p, b);
        const int32_t on = after(p, a + length - 1) > after(p, b + length - 1) ? after(p, a + length - 1)
                                                                               : after(p, b + length - 1);
        a -= back, b -= back, length += back + on;
        if (length > most || abs(b - a) < length || !has_room(p, LUT, a, length) || !has_room(p, LUT, b, length))
            return 0;
        if (!back && !on)
            return shift(p, move, a, length, b - a) && shift(p, move, b, length, a - b);
    }
}

/* A step of up to `reach` tiles, and now and then a leap to beside a cell that shares a net. */
static int propose(Placement *p, Move *move, int32_t cell, int32_t reach)
{
    const int32_t layer = p->layer[cell], from = p->slot[cell], nets = p->net_starts[cell + 1] - p->net_starts[cell];
    Tile near = p->tile[cell];
    if (nets && !below(p, 4)) {
        const int32_t net = p->cell_nets[p->net_starts[cell] + below(p, nets)];
        near = p->tile[p->pin_cell[p->starts[net] + below(p, p->starts[net + 1] - p->starts[net])]], reach = 1;
    }
    const int32_t x = near.x + (layer > FLIP_FLOP ? below(p, 19) - 9 : below(p, 2 * reach + 1) - reach);
    const int32_t y = layer > FLIP_FLOP ? p->tile[cell].y : near.y + below(p, 2 * reach + 1) - reach;
    const int32_t z = layer > FLIP_FLOP ? 0 : below(p, SLOTS / p->pitch[cell]) * p->pitch[cell];
    const int32_t to = (int32_t)(y * p->columns + x) * SLOTS + z;
    if (x < 0 || x >= p->columns || to == from || !has_room(p, layer, to, 1))
        return 0;
    const int32_t other = OWNER(to, layer);
    if (p->members[cell] == 1 && (other == NONE || p->members[other] == 1)) {
        move->count = 1 + (other != NONE), move->cells[0] = cell, move->cells[1] = other;
        move->from[0] = move->to[1] = from, move->to[0] = move->from[1] = to;
        return 1;
    }
    move->count = 0;
    return !before(p, from) && after(p, from) < p->length[cell] && exchange(p, move, from, to, p->length[cell]);
}

static void apply(Placement *p, const Move *move, const int32_t *slots)
{
    for (int32_t k = 0; k < move->count; k++)
        OWNER(p->slot[move->cells[k]], p->layer[move->cells[k]]) = NONE;
    for (int32_t k = 0; k < move->count; k++)
        put(p, move->cells[k], slots[k]);
}

static void try_move(Placement *p, const Move *move, float allowed)
{
    int32_t touched = 0, legal = 1;
    float change = 0;
    apply(p, move, move->to), p->moves++;
    for (int32_t k = 0; k < move->count && legal; k++)
        legal = p->layer[move->cells[k]] != FLIP_FLOP || is_legal(p, move->to[k]);
    for (int32_t k = 0; k < move->count && legal; k++) {
        const int32_t first = p->net_starts[move->cells[k]], end = p->net_starts[move->cells[k] + 1];
        change += (float)(end - first) * (p->prices[move->to[k] / SLOTS] - p->prices[move->from[k] / SLOTS]);
        for (int32_t n = first; n < end; n++) {
            const int32_t net = p->cell_nets[n];
            if (p->marks[net] != p->moves) {
                p->marks[net] = p->moves, p->touched[touched] = net;
                change += (p->new_costs[touched++] = cost_of(p, net)) - p->costs[net];
            }
        }
    }
    if (!legal || change > allowed) {
        apply(p, move, move->from);
        return;
    }
    while (touched--)
        p->costs[p->touched[touched]] = p->new_costs[touched];
}

/* Try so many moves with each of these cells in turn. */
void anneal(Placement *p, const int32_t *cells, int32_t count, int32_t tries, int32_t reach, float temperature)
{
    Move move;
    for (int32_t net = 0; net < p->nets; net++)
        p->costs[net] = cost_of(p, net);
    for (int32_t k = 0; k < count * tries; k++)
        if (propose(p, &move, cells[k / tries], reach))
            try_move(p, &move, -temperature * logf((float)(1 + below(p, 1 << 24)) / (1 << 24)));
}
