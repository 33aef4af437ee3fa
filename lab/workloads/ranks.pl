# A launcher of no known name. It runs each argument as a rank, and kills the others as soon as one exits.
my @ranks = map { fork or exec "exec $_" } @ARGV;
$SIG{CHLD} = sub { kill "KILL", @ranks; exit 1 };
sleep while 1;
