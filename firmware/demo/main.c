/* The demo firmware: a banner and a small shell. Built with -DFAULTY it crashes as it starts. */
#include <stddef.h>

#include "board.h"

#define LINE_SIZE 256

struct sensor {
    uint32_t enabled;
    uint32_t tenths_celsius;
};

static struct sensor thermometer = {.tenths_celsius = 215};

static void sensor_enable(struct sensor *sensor) {
    sensor->enabled = 1; /* The demo's bug: nothing checks for NULL. */
}

/* What follows `word` and a space at the start of `line`; NULL if it starts otherwise. */
static const char *argument_of(const char *line, const char *word) {
    while (*word)
        if (*line++ != *word++) return NULL;
    return *line == ' ' ? line + 1 : *line ? NULL : line;
}

static void spam(const char *digits) {
    uint32_t count = 0;
    while (*digits >= '0' && *digits <= '9') count = count * 10 + (*digits++ - '0');
    for (uint32_t number = 1; number <= count; number++) {
        print("line ");
        print_decimal(number);
        print(" abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ\n");
    }
}

static void print_temperature(void) {
    print("temp=");
    print_decimal(thermometer.tenths_celsius / 10);
    print(".");
    print_decimal(thermometer.tenths_celsius % 10);
    print("\n");
}

static void run_command(const char *line) {
    const char *argument;
    if (argument_of(line, "help")) {
        print("commands: help, version, echo TEXT, temp?, spam N, reboot, crash\n");
    } else if (argument_of(line, "version")) {
        print("version " VERSION "\n");
    } else if ((argument = argument_of(line, "echo"))) {
        print(argument);
        print("\n");
    } else if (argument_of(line, "temp?")) {
        print_temperature();
    } else if ((argument = argument_of(line, "spam"))) {
        spam(argument);
    } else if (argument_of(line, "reboot")) {
        restart();
    } else if (argument_of(line, "crash")) {
        sensor_enable(NULL);
    } else if (*line) {
        print("unknown command; try help\n");
    }
}

/* Echoes what is typed. A line ends with CR, LF or both. */
static void read_line(char *line) {
    static char previous;
    size_t length = 0;
    for (;;) {
        char key = read_key();
        int follows_return = previous == '\r';
        previous = key;
        if (key == '\r' || (key == '\n' && !follows_return)) break;
        if ((key == '\b' || key == 0x7f) && length) {
            length--;
            print("\b \b");
        } else if (key >= ' ' && key != 0x7f && length < LINE_SIZE - 1) {
            line[length] = key;
            line[length + 1] = 0;
            print(&line[length++]);
        }
    }
    line[length] = 0;
    print("\n");
}

void app_main(void) {
    char line[LINE_SIZE];
    print("\nboardhand demo firmware, version " VERSION "\n");
#ifdef FAULTY
    sensor_enable(NULL);
#else
    sensor_enable(&thermometer);
#endif
    print("sensor ready\n");
    for (;;) {
        print("> ");
        read_line(line);
        run_command(line);
    }
}
