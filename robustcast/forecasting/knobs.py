class K:
    type_hl=7; week_hl=4; year_hl=3; wins=2.5; odd=1.5; quickhist=True; vol=5
    knots=(0.2,0.5,0.8); wander=0.15; echo=0; rawhinge=False; pasthl=1.5
    powers=(0.5,1.0); sizeint=(2,4); minlim=6.0; lim=1.5
    hls=(500,60,12); pen=(3.,10.,1.,30.,3.); mid=30.; quick=10.; own=30.; huber=1.5; kappa=3.; blendhl=45; margin=0.02; search=True
    nz=1.0; margin=0.005
    eta=0.015; calhl=60.
    midf=1.
    prior=(.4,.4,.2); simple=0.05
