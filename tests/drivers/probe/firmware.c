/* For the virtual STM32F103: greets over RTT, echoes its input, and faults on request. */
#include <stdint.h>

struct ring { const char *name; volatile char *buffer; uint32_t size; volatile uint32_t write, read; uint32_t flags; };
struct block { volatile char name[16]; uint32_t ups, downs; struct ring up[2], down[1]; };

static volatile char up[256], down[16];
static struct block rtt;
volatile uint32_t ticks __attribute__((section(".ticks")));

static void put(char c) {
    uint32_t next = (rtt.up[0].write + 1) % sizeof up;
    while (next == rtt.up[0].read) {}
    up[rtt.up[0].write] = c;
    rtt.up[0].write = next;
}

static void say(const char *text) { while (*text) put(*text++); }

__attribute__((noinline)) static uint32_t read_sensor(volatile uint32_t *address) {
    return *address; /* FAULTS HERE */
}

static void count(void) {
    for (int line = 0; line < 400; line++) {
        put('0' + line / 100), put('0' + line / 10 % 10), put('0' + line % 10), put('\n');
    }
    say("counted\n");
}

static void obey(char c) {
    if (c == '!') ticks = read_sensor((uint32_t *)0x70000010);
    else if (c == '#') count();
    else put(c >= 'a' && c <= 'z' ? c - 32 : c);
}

void reset(void) {
    rtt.ups = 2, rtt.downs = 1;
    rtt.up[0].buffer = up, rtt.up[0].size = sizeof up, rtt.up[0].write = rtt.up[0].read = 0;
    rtt.down[0].buffer = down, rtt.down[0].size = sizeof down, rtt.down[0].write = rtt.down[0].read = 0;
    for (int i = 10; i >= 0; i--) rtt.name[i] = "SEGGER RTT"[i];
    say("first words\nready\n");
#ifdef FAULTY
    obey('!');
#endif
    for (;; ticks++) {
        if (rtt.down[0].read == rtt.down[0].write) continue;
        char c = down[rtt.down[0].read];
        rtt.down[0].read = (rtt.down[0].read + 1) % sizeof down;
        obey(c);
    }
}

/* Like real handlers, it pushes registers and makes a call, so LR no longer tells where the frame is. */
__attribute__((noinline)) static void spin(void) { for (;;) {} }
static void hard_fault(void) { volatile uint32_t scratch[5]; scratch[0] = ticks; ticks = scratch[0]; spin(); }

__attribute__((section(".vectors"), used))
static void *const vectors[16] = {(void *)0x20008000, reset, hard_fault, hard_fault};
