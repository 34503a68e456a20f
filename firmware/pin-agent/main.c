/* The pin protocol on an ATmega328P at 16 MHz: an Uno or a Nano as the bench's I/O box.
 * Pins have Arduino's numbers, with A0 to A5 as 14 to 19. All are inputs until told otherwise.
 * Registers are those of Microchip's ATmega328P datasheet. docs/automation.md lists the commands. */
#include <avr/interrupt.h>
#include <avr/io.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_PIN 2 /* 0 and 1 are the serial port. */
#define FIRST_ANALOG_PIN 14
#define LAST_PIN 19
#define LONGEST_PULSE_US 1000000L
#define TICKS_PER_US 2
#define LINE_SIZE 160
#define WORD_SIZE 40

typedef struct {
    volatile uint8_t *input, *direction, *output;
    uint8_t mask;
} Pin;

static volatile uint8_t received[256], head, tail;
static char line[LINE_SIZE], id[WORD_SIZE];

ISR(USART_RX_vect) {
    uint8_t byte = UDR0;
    if ((uint8_t)(head + 1) != tail) received[head++] = byte;
}

static void print(const char *text) {
    for (; *text; text++) {
        loop_until_bit_is_set(UCSR0A, UDRE0);
        UDR0 = *text;
    }
}

/* Reads a line without its white space. False if it was too long to keep. */
static bool read_line(void) {
    uint8_t length = 0;
    bool fits = true;
    for (;;) {
        while (head == tail) {}
        uint8_t byte = received[tail++];
        if (byte == '\n') break;
        if (byte <= ' ') continue;
        if (length < LINE_SIZE - 1) line[length++] = byte;
        else fits = false;
    }
    line[length] = 0;
    return fits;
}

static const char *value_of(const char *key) {
    const char *found = strstr(line, key);
    return found ? found + strlen(key) : "";
}

/* -1 unless the value is a whole number of at most seven digits. */
static long number_of(const char *key) {
    const char *text = value_of(key);
    size_t digits = strspn(text, "0123456789");
    bool whole = digits && digits <= 7 && (text[digits] == ',' || text[digits] == '}');
    return whole ? atol(text) : -1;
}

/* Empty unless the value is a short string with no escapes. */
static void copy_word(char *word, const char *key) {
    const char *text = value_of(key);
    size_t length = *text == '"' ? strcspn(++text, "\"\\") : 0;
    if (length >= WORD_SIZE || text[length] != '"') length = 0;
    memcpy(word, text, length);
    word[length] = 0;
}

static void reply(const char *outcome, const char *text) {
    print("{\"id\":\"");
    print(id);
    print(outcome);
    print(text);
    print("\"}\n");
}

static void answer(const char *result) { reply("\",\"ok\":true,\"result\":\"", result); }
static void refuse(const char *error) { reply("\",\"ok\":false,\"result\":\"\",\"error\":\"", error); }

static Pin pin_at(uint8_t number) {
    if (number < 8) return (Pin){&PIND, &DDRD, &PORTD, 1 << number};
    if (number < FIRST_ANALOG_PIN) return (Pin){&PINB, &DDRB, &PORTB, 1 << (number - 8)};
    return (Pin){&PINC, &DDRC, &PORTC, 1 << (number - FIRST_ANALOG_PIN)};
}

static inline void set_bit(volatile uint8_t *reg, uint8_t mask, bool on) { *reg = on ? *reg | mask : *reg & ~mask; }

/* The level comes first, so that the pin never drives the wrong one. */
static void drive(Pin pin, bool level) {
    set_bit(pin.output, pin.mask, level);
    set_bit(pin.direction, pin.mask, true);
}

static void let_go(Pin pin, bool pull_up) {
    set_bit(pin.direction, pin.mask, false);
    set_bit(pin.output, pin.mask, pull_up);
}

static void wait_since(uint16_t start, uint32_t ticks) {
    for (; ticks > 0x8000; ticks -= 0x8000, start += 0x8000)
        while ((uint16_t)(TCNT1 - start) < 0x8000) {}
    while ((uint16_t)(TCNT1 - start) < (uint16_t)ticks) {}
}

static void gpio_write(Pin pin) {
    long level = number_of("\"value\":");
    if (level != 0 && level != 1) return refuse("value must be 0 or 1");
    drive(pin, level);
    answer("done");
}

static void gpio_mode(Pin pin) {
    char mode[WORD_SIZE];
    copy_word(mode, "\"mode\":");
    if (strcmp(mode, "input") && strcmp(mode, "pullup")) return refuse("mode must be input or pullup");
    let_go(pin, !strcmp(mode, "pullup"));
    answer("done");
}

static void gpio_pulse(Pin pin) {
    long level = number_of("\"value\":"), us = number_of("\"us\":");
    bool release = number_of("\"release\":") == 1;
    if (level != 0 && level != 1) return refuse("value must be 0 or 1");
    if (us < 1 || us > LONGEST_PULSE_US) return refuse("us must be 1 to 1000000");
    uint16_t start = TCNT1;
    drive(pin, level);
    wait_since(start, us * TICKS_PER_US);
    if (release) let_go(pin, false);
    else drive(pin, !level);
    answer("done");
}

static void adc_read(uint8_t number) {
    char result[sizeof "1023/1023"];
    if (number < FIRST_ANALOG_PIN) return refuse("analog pins are 14 to 19");
    ADMUX = _BV(REFS0) | (number - FIRST_ANALOG_PIN);
    for (uint8_t pass = 0; pass < 2; pass++) { /* The first lets the input settle on its new channel. */
        ADCSRA |= _BV(ADSC);
        loop_until_bit_is_clear(ADCSRA, ADSC);
    }
    answer(strcat(utoa(ADC, result, 10), "/1023"));
}

static void obey(const char *command) {
    if (!strcmp(command, "ping")) return answer("pong");
    if (!strcmp(command, "capabilities"))
        return answer("{\\\"gpio\\\":[2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19],"
                      "\\\"adc\\\":[14,15,16,17,18,19],\\\"led_pin\\\":13}");
    long number = number_of("\"pin\":");
    if (number < FIRST_PIN || number > LAST_PIN) return refuse("pin must be 2 to 19");
    Pin pin = pin_at(number);
    if (!strcmp(command, "gpio_read")) answer(*pin.input & pin.mask ? "1" : "0");
    else if (!strcmp(command, "gpio_write")) gpio_write(pin);
    else if (!strcmp(command, "gpio_mode")) gpio_mode(pin);
    else if (!strcmp(command, "gpio_pulse")) gpio_pulse(pin);
    else if (!strcmp(command, "adc_read")) adc_read(number);
    else refuse("unknown command");
}

int main(void) {
    char command[WORD_SIZE];
    DDRB = PORTB = 0; /* A bootloader may leave the LED's pin driven. */
    UCSR0A = _BV(U2X0);
    UBRR0 = 16; /* 115200 baud */
    UCSR0B = _BV(RXCIE0) | _BV(RXEN0) | _BV(TXEN0);
    TCCR1A = 0;
    TCCR1B = _BV(CS11);
    ADCSRA = _BV(ADEN) | _BV(ADPS2) | _BV(ADPS1) | _BV(ADPS0);
    sei();
    print("boardhand pin agent, version 1\n");
    for (;;) {
        bool fits = read_line();
        copy_word(id, "\"id\":");
        copy_word(command, "\"cmd\":");
        if (!*id || !*command) continue;
        if (fits && line[strlen(line) - 1] == '}') obey(command);
        else refuse("request too long or cut short");
    }
}
